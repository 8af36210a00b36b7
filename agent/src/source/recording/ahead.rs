//! Reads and parses on a second thread, while the first one diagnoses.

use std::sync::mpsc;
use std::thread;

const BATCH_LINES: usize = 256;

/// Passes each line to `each`, in order, until either fails.
pub(crate) fn read_ahead<T: Send>(
    mut lines: impl Iterator<Item = anyhow::Result<T>> + Send,
    mut each: impl FnMut(&mut T) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    if thread::available_parallelism().is_ok_and(|cpus| cpus.get() == 1) {
        return lines.try_for_each(|line| each(&mut line?));
    }
    thread::scope(|scope| {
        let (full, filled) = mpsc::sync_channel::<Vec<T>>(2);
        // Batches go back, so that memory is freed by the thread that allocated it. That is quicker.
        let (used, reusable) = mpsc::channel::<Vec<T>>();
        let reader = thread::Builder::new().spawn_scoped(scope, move || {
            loop {
                let mut spent = reusable.try_recv().unwrap_or_default();
                let mut batch = Vec::with_capacity(BATCH_LINES);
                let read = lines.by_ref().take(BATCH_LINES).try_for_each(|line| {
                    // One at a time, so that the allocator hands its memory straight to the next line.
                    spent.pop();
                    batch.push(line?);
                    anyhow::Ok(())
                });
                let is_last = batch.len() < BATCH_LINES;
                if full.send(batch).is_err() || is_last {
                    return read;
                }
            }
        })?;
        for mut batch in filled {
            batch.iter_mut().try_for_each(&mut each)?;
            let _ = used.send(batch);
        }
        reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

#[cfg(test)]
mod tests {
    use anyhow::{anyhow, ensure};

    use super::*;

    #[test]
    fn lines_keep_their_order_and_an_error_on_either_side_ends_the_reading() {
        let (mut seen, lines) = (Vec::new(), (0..1000).map(Ok).chain([Err(anyhow!("unreadable"))]));
        let read = read_ahead(lines, |&mut line| {
            seen.push(line);
            Ok(())
        });
        assert_eq!(read.unwrap_err().to_string(), "unreadable");
        assert_eq!(seen, Vec::from_iter(0..1000));
        let endless = read_ahead((0u64..).map(Ok), |line| {
            ensure!(*line < 700, "closed");
            Ok(())
        });
        assert_eq!(endless.unwrap_err().to_string(), "closed");
    }
}
