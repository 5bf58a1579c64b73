mod reading;
mod recount;
mod running;
