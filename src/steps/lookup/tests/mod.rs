mod reading;
mod running;
