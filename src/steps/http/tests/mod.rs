mod client;
mod reading;
