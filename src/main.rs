/// Validating a small message allocates several times, and this saves a tenth of `shadow`'s time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    queuelab::cli::main()
}
