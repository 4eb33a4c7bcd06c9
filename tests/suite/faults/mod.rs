//! What goes wrong on one server: the network, the server itself, and other processes.

mod network;
mod processes;
mod renewal;
mod server;
mod waiting;
