//! Each row of a table is whole, and is found by each of its names.

use super::consumers::{self, CONSUMERS};
use super::drivers::{self, DRIVERS};
use super::{kernel_log, log_words};

#[test]
fn every_driver_is_found_by_its_names_counters_and_log_lines() {
    for driver in DRIVERS {
        assert_eq!(drivers::named(driver.name).unwrap().module, driver.module);
        assert!(!driver.module.is_empty() && !driver.sysfs_names.is_empty(), "{}", driver.name);
        for stem in driver.device_names {
            let device = log_words::device_named(&format!("{stem}0"), None);
            assert_eq!(device.driver.as_deref(), Some(driver.name));
        }
        for &(name, kind) in driver.counters {
            assert_eq!(drivers::counter_kind(Some(driver.name), name), Some(kind), "{name}");
        }
    }
    for (phrase, claim) in kernel_log::phrases() {
        assert_eq!(kernel_log::meaning(&phrase.replace('…', " 1 ")), Some(claim), "{phrase}");
    }
}

#[test]
fn every_consumer_is_found_by_its_module_and_file_systems() {
    for consumer in CONSUMERS {
        assert_eq!(consumers::of_module(consumer.module).unwrap().name, consumer.name);
        for fs_type in consumer.file_systems {
            assert_eq!(consumers::of_file_system(fs_type).unwrap().name, consumer.name);
        }
    }
}
