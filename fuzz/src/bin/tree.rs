//! Any bytes in every file of a captured host, through `doctor`'s checks.
#![no_main]

libfuzzer_sys::fuzz_target!(|_bytes: &[u8]| {
    #[cfg(fuzzing)]
    {
        use std::sync::LazyLock;

        use rdmatrace::command::fuzzing::{LinkedTree, tree};

        static TREE: LazyLock<LinkedTree> = LazyLock::new(|| LinkedTree::create().unwrap());
        tree(&TREE, _bytes).unwrap();
    }
});
