//! Lets a stream work while its reader does.

use datafusion::common::runtime::SpawnedTask;
use futures::{StreamExt, stream};
use tokio::sync::mpsc;

use super::operator::{Batches, joined};

/// The same batches, of which a task makes up to two before they are asked for. Dropping the
/// stream ends the task.
pub fn read_ahead(mut batches: Batches) -> Batches {
    let (sender, receiver) = mpsc::channel(2);
    let task = SpawnedTask::spawn(async move {
        while let Ok(room) = sender.reserve().await
            && let Some(batch) = batches.next().await
        {
            room.send(batch?);
        }
        Ok(())
    });
    let next = |(mut receiver, task): (mpsc::Receiver<_>, _)| async move {
        match receiver.recv().await {
            Some(batch) => Ok(Some((batch, (receiver, task)))),
            None => joined(task).await.map(|()| None),
        }
    };
    stream::try_unfold((receiver, task), next).boxed()
}
