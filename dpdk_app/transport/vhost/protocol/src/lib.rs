//! Speaks vhost-user on one connection, and hands each request to the target's C.

mod ffi;
mod handler;

use std::ffi::{c_char, c_int};
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use vhost::vhost_user::{BackendReqHandler, Error, Result};

use ffi::{Calls, Guest, Protocol};
use handler::Handler;

fn converse(socket: BorrowedFd, calls: &'static Calls, guest: Guest) -> Result<()> {
    let stream = UnixStream::from(socket.try_clone_to_owned().map_err(Error::SocketError)?);
    #[expect(clippy::arc_with_non_send_sync, reason = "it stays on this thread")]
    let handler = Arc::new(Mutex::new(Handler { calls, guest }));
    let mut requests = BackendReqHandler::from_stream(stream, handler);
    loop {
        (calls.await_request)(guest);
        match requests.handle_request() {
            Err(Error::Disconnected | Error::SocketBroken(_)) => return Ok(()),
            outcome => outcome?,
        }
    }
}

unsafe extern "C" fn serve(
    socket_fd: c_int,
    calls: &'static Calls,
    guest: Guest,
    problem: *mut c_char,
    problem_bytes: usize,
) {
    // SAFETY: the caller keeps the socket open until this returns.
    let socket = unsafe { BorrowedFd::borrow_raw(socket_fd) };
    // One peer's message must not end the target, whatever it provokes.
    let text = match catch_unwind(AssertUnwindSafe(|| converse(socket, calls, guest))) {
        Ok(Ok(())) => String::new(),
        Ok(Err(error)) => error.to_string(),
        Err(_) => String::from("its message could not be read"),
    };
    let count = text.len().min(problem_bytes - 1);
    // SAFETY: the caller has room for `problem_bytes`.
    unsafe {
        problem.copy_from(text.as_ptr().cast(), count);
        problem.add(count).write(0);
    }
}

#[unsafe(export_name = "laneway_vhost")]
pub static PROTOCOL: Protocol = Protocol {
    abi_version: 1,
    serve,
};
