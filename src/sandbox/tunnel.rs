//! Hands a connection that code has made to the sandbox's proxy port over to the gateway.

use std::sync::Arc;

use bytes::BytesMut;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::channel::{CHUNK, Stream};
use crate::network::Gateway;

pub async fn carry(Stream { mut sender, mut receiver }: Stream, gateway: Arc<Gateway>) {
    let (ours, theirs) = tokio::io::duplex(2 * CHUNK);
    let (mut from_gateway, mut to_gateway) = tokio::io::split(ours);
    let upload = async {
        while let Some(data) = receiver.wait().await.ok()? {
            // A gateway that has stopped reading may still have a refusal to send.
            let _ = to_gateway.write_all(&data).await;
        }
        let _ = to_gateway.shutdown().await;
        // Only the guest's leaving can follow.
        receiver.wait().await.ok()
    };
    let download = async {
        loop {
            let mut data = BytesMut::with_capacity(CHUNK);
            if from_gateway.read_buf(&mut data).await.ok()? == 0 {
                sender.end();
                return Some(());
            }
            sender.send(data.freeze()).await.ok()?;
        }
    };
    tokio::select! {
        _ = upload => {}
        _ = async { tokio::join!(gateway.serve(theirs), download) } => {}
    }
}
