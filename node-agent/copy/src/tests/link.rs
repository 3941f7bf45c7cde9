//! The listener and the channel, on the loopback interface.

use std::{
    io::Write,
    net::{SocketAddr, TcpListener, TcpStream},
    time::{Duration, Instant},
};

use super::{loopback::own_address, *};
use crate::{Lease, Listener, TlsIdentity, channel::Channel, constants::LINK_TIMEOUT};

struct Ends {
    sender: TlsIdentity,
    receiver: TlsIdentity,
    address: SocketAddr,
}

impl Ends {
    fn send(&self, bench: &Bench, from: &TlsIdentity, to: &TlsIdentity) -> Result<(), CopyError> {
        bench.send(true, &mut Channel::dial(self.address, from.client(&to.certificate)?, &LeaseGuard::default())?)
    }
}

struct StopOnDrop(Arc<Lease>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stop();
    }
}

fn listening(open: impl Fn() -> Result<Receiver, CopyError> + Send, test: impl FnOnce(&Ends)) {
    let (sender, receiver) = (TlsIdentity::new().unwrap(), TlsIdentity::new().unwrap());
    let listener = Listener::bind(own_address(), &receiver, &sender.certificate).unwrap();
    let ends = Ends { sender, receiver, address: listener.address };
    std::thread::scope(|scope| {
        let lease = StopOnDrop(Arc::default());
        let watch = LeaseGuard::new(vec![Arc::clone(&lease.0)]).unwrap();
        scope.spawn(move || listener.serve(&watch, open));
        test(&ends);
    });
}

#[test]
fn strangers_are_refused_and_hold_up_no_one() {
    let (bench, stranger) = (Bench::new(), TlsIdentity::new().unwrap());
    fs::write(bench.path("source/file"), "x").unwrap();
    listening(
        || Ok(bench.receiver()),
        |ends| {
            assert!(ends.send(&bench, &stranger, &ends.receiver).is_err());
            assert!(matches!(ends.send(&bench, &ends.sender, &stranger), Err(CopyError::Tls(_))));
            assert!(!bench.path("copy/file").exists());

            let mut stalled = Vec::from_iter((0..100).map(|_| TcpStream::connect(ends.address).unwrap()));
            stalled.iter_mut().step_by(2).for_each(|socket| drop(socket.write_all(&[22, 3, 1])));
            let began = Instant::now();
            Channel::dial(
                ends.address,
                ends.sender.client(&ends.receiver.certificate).unwrap(),
                &LeaseGuard::default(),
            )
            .and_then(|mut channel| channel.ask(Frame::Hello { is_device: false, is_sealed: true }))
            .unwrap();
            assert!(began.elapsed() < LINK_TIMEOUT / 2);
            ends.send(&bench, &ends.sender, &ends.receiver).unwrap();
            assert!(bench.is_whole());
        },
    );
}

#[test]
fn a_refusal_in_mid_stream_reaches_the_sender_in_words() {
    let bench = Bench::new();
    fs::create_dir(bench.path("source/.holdfast-links-0000000000000000")).unwrap();
    fs::write(bench.path("source/.holdfast-links-0000000000000000/file"), vec![1; 16 << 20]).unwrap();
    listening(
        || Ok(bench.receiver()),
        |ends| {
            let message = ends.send(&bench, &ends.sender, &ends.receiver).unwrap_err().to_string();
            assert!(message.starts_with("on the receiving node, the stream has a name"), "{message}");
        },
    );
}

#[test]
fn a_silent_end_is_given_up_and_a_busy_one_is_not() {
    let (bench, identity) = (Bench::new(), TlsIdentity::new().unwrap());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let (silent, watch) = (TcpListener::bind((own_address(), 0)).unwrap(), LeaseGuard::default());
            let tls = identity.client(&identity.certificate).unwrap();
            let outcome = bench.send(true, &mut Channel::dial(silent.local_addr().unwrap(), tls, &watch).unwrap());
            assert!(matches!(outcome, Err(CopyError::Silent)));
        });
        let slowly = || {
            std::thread::sleep(LINK_TIMEOUT + Duration::from_secs(1));
            Ok(bench.receiver())
        };
        listening(slowly, |ends| ends.send(&bench, &ends.sender, &ends.receiver).unwrap());
    });
}
