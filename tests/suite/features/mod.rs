//! Each feature and input rule, on one server.

mod connecting;
mod format;
mod guard;
mod input;
mod logging;
mod neighbours;
mod operating;
mod passing;
mod readers;
#[cfg(target_os = "linux")]
mod resources;
mod run_once;
mod semaphores;
mod several;
mod tickets;
