//! Halts a shipped binary right after a chosen system call, so that it needs no abort hooks.
//!
//! strace stops the process after every call of interest, and is told to let it go on until the chosen one. The
//! counting is done here because strace counts for each thread, and an agent's steps move between threads.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use holdfast_proto::process::lock;

use super::Process;
use crate::node::Node;
use crate::wait::{wait_for, wait_until};

/// The system calls that count as steps.
#[derive(Clone, Copy)]
pub enum Steps {
    /// Each change that an agent makes to a disk ends in a sync.
    Syncs,
    /// Those, and each removal of a file or folder.
    SyncsAndRemovals,
    /// Syncs, and each allocation, mount and unmount.
    SyncsAndMounts,
    /// Each API request of a controller, and each call to an agent, is a write to a socket.
    Sends,
}

/// The call after which a process was halted.
#[derive(Clone)]
pub struct Step {
    /// As strace prints it, with the paths of its descriptors.
    pub call: String,
    thread: u32,
}

#[derive(Default)]
struct Trace {
    control: Option<ChildStdin>,
    attached: bool,
    complaint: Option<String>,
    halted: Option<Step>,
    lines: Vec<String>,
}

impl Trace {
    fn signal(&mut self, signal: &str, thread: u32) {
        if let Some(control) = &mut self.control {
            let _node_may_be_off = writeln!(control, "{signal} {thread}");
        }
    }
}

/// A trap that is set for one step. Dropping it lets the process go on.
pub struct Stepper {
    shell: Child,
    trace: Arc<Mutex<Trace>>,
}

impl Stepper {
    /// Halts a process after its `nth` step from now, counted from 1.
    pub fn after(process: &Process, steps: Steps, nth: usize) -> Result<Self> {
        let calls = match steps {
            Steps::Syncs => "fsync,syncfs",
            Steps::SyncsAndRemovals => "fsync,unlinkat",
            Steps::SyncsAndMounts => "fsync,fallocate,mount,umount2",
            Steps::Sends => "writev,sendto,sendmsg",
        };
        Self::attach(process.node, &process.pid.to_string(), calls, "", ("", nth))
    }

    /// Halts a process once it has sent a message that begins with `text`, as strace quotes that.
    pub fn after_sending(process: &Process, text: &'static str) -> Result<Self> {
        Self::attach(process.node, &process.pid.to_string(), "sendto", "", (text, 1))
    }

    /// Halts the next helper on a node after its `nth` `call` on a folder, which is named as the helper sees it.
    pub fn in_next_helper(node: Node, call: &str, folder: &str, nth: usize) -> Result<Self> {
        // A helper is too short-lived to be found, so it is followed down from the runtime that starts it.
        Self::attach(node, &node.sh("pgrep -x containerd")?, call, &format!("-P {folder}"), ("", nth))
    }

    fn attach(node: Node, pid: &str, calls: &str, filter: &str, until: (&'static str, usize)) -> Result<Self> {
        // The shell cleans up when its input ends, and so also if this process is killed. strace can hang as it lets go,
        // if it waits for a parent in vfork whose child it has stopped, so it is killed in the end.
        let script = format!(
            "exec 2>&1
            strace -f -y -o /proc/self/fd/1 -p {pid} {filter} -e trace={calls} -e inject={calls}:signal=STOP &
            while read -r signal thread; do last=$thread; kill -$signal $thread 2>/dev/null; done
            tracer=$!; kill $tracer
            (sleep 3; kill -KILL $tracer) >/dev/null 2>&1 &
            wait $tracer; kill $! 2>/dev/null; kill -CONT {pid} $last"
        );
        let mut shell = Command::new(std::env::var_os("HOLDFAST_LAB").context("HOLDFAST_LAB is not set")?)
            .args(["exec", node.0, "sh", "-c", &script])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let output = shell.stdout.take().context("the tracer has no output")?;
        let trace = Arc::new(Mutex::new(Trace { control: shell.stdin.take(), ..Trace::default() }));
        let stepper = Self { shell, trace: Arc::clone(&trace) };
        std::thread::spawn(move || follow(output, &trace, until));
        wait_until("strace is attached", || {
            let trace = lock(&stepper.trace);
            ensure!(trace.attached || trace.complaint.is_none(), "cannot trace on {node}: {:?}", trace.complaint);
            Ok(trace.attached)
        })?;
        Ok(stepper)
    }

    /// Waits until the process is halted. Gives nothing if its work is `done` in fewer steps.
    pub fn wait_halted(&self, mut done: impl FnMut() -> Result<bool>) -> Result<Option<Step>> {
        wait_for("the traced process to halt or to finish its work", || {
            let done = done()?;
            let halted = lock(&self.trace).halted.clone();
            Ok((done || halted.is_some()).then_some(halted))
        })
    }

    /// All that strace has printed.
    pub fn log(&self) -> String {
        lock(&self.trace).lines.join("\n")
    }

    /// Kills the halted process.
    pub fn kill(self, step: &Step) {
        lock(&self.trace).signal("KILL", step.thread);
    }
}

impl Drop for Stepper {
    fn drop(&mut self) {
        lock(&self.trace).control = None;
        let _fails_if_the_process_is_dead = self.shell.wait();
    }
}

/// Lets the process go on until the `nth` call that has `wanted` in it.
fn follow(output: impl Read, trace: &Mutex<Trace>, (wanted, nth): (&str, usize)) {
    let (mut calls, mut count) = (HashMap::new(), 0);
    for line in BufReader::new(output).lines().map_while(Result::ok) {
        let mut trace = lock(trace);
        trace.lines.push(line.clone());
        let Some((Ok(thread), text)) = line.split_once(' ').map(|(id, text)| (id.parse::<u32>(), text.trim())) else {
            if line.contains(" attached") {
                trace.attached = true;
            } else {
                trace.complaint = Some(line);
            }
            continue;
        };
        if text.starts_with(|first: char| first.is_ascii_lowercase()) {
            calls.insert(thread, text.to_owned());
        } else if text.starts_with("--- SIGSTOP") && trace.halted.is_none() {
            let Some(call) = calls.remove(&thread) else { continue };
            // Only the answers to the kubelet's probes are in plain text.
            count += usize::from(call.contains(wanted) && !call.contains("\"HTTP/1.1 "));
            if count < nth {
                trace.signal("CONT", thread);
            } else {
                // A SIGCONT that was meant for another thread may still be on its way.
                trace.signal("STOP", thread);
                trace.halted = Some(Step { call, thread });
            }
        }
    }
}
