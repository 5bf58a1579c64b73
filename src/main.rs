use std::process::ExitCode;

// Also serves librdkafka, which allocates for every record.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    onceflow::main()
}
