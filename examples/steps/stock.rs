//! An async step: reserves an item at a warehouse that takes a line over TCP, and answers with one.

use std::sync::Arc;

use onceflow::{Error, Record};
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

#[derive(Deserialize)]
pub struct Warehouse {
    address: String,
}

#[derive(Deserialize)]
struct Order {
    item: u64,
}

pub async fn reserve(warehouse: Arc<Warehouse>, mut record: Record, key: String) -> Result<Option<Record>, Error> {
    let Order { item } = record.value()?;
    let stream = TcpStream::connect(&warehouse.address).await.map_err(Error::outage)?;
    let answer = ask(stream, &format!("RESERVE {item} {key}\n")).await.map_err(Error::transient)?;
    match answer.trim_end().split_once(' ') {
        Some(("OK", shelf)) => record.set_field("shelf", shelf)?,
        Some(("NO", _)) => return Err(Error::invalid("the warehouse has no such item")),
        _ => return Err(Error::transient("the warehouse is busy")),
    }
    Ok(Some(record))
}

async fn ask(mut stream: TcpStream, line: &str) -> std::io::Result<String> {
    stream.write_all(line.as_bytes()).await?;
    let mut answer = String::new();
    BufReader::new(stream.take(1024)).read_line(&mut answer).await?;
    Ok(answer)
}
