mod bounds;
mod calendar;
mod into;
mod reading;
mod recount;
mod running;
