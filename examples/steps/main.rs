//! A onceflow with steps of its own. To test `topology.yaml` with it:
//!
//!   cargo run --example steps -- test examples/steps/topology.yaml

mod budget;
mod card;
mod faults;
mod stock;

use std::process::ExitCode;

use onceflow::Steps;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let steps = Steps::new()
        .step("mask-card", card::mask)
        .stateful_step("budget", budget::spend)
        .async_step("reserve", stock::reserve);
    onceflow::main_with(faults::add_to(steps))
}
