//! A proxy and an identity provider on the loopback address.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, channel};
use std::thread;

use anyhow::{Result, ensure};
use serde_json::json;

/// Returns its address. It lasts as long as the tests do.
pub fn serve(answer: impl Fn(TcpStream) -> Result<()> + Clone + Send + 'static) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?.to_string();
    thread::spawn(move || {
        for (stream, answer) in listener.incoming().flatten().zip(std::iter::repeat(answer)) {
            thread::spawn(move || answer(stream));
        }
    });
    Ok(address)
}

fn take(stream: &mut TcpStream, count: u8) -> Result<Vec<u8>> {
    let mut bytes = vec![0; count.into()];
    stream.read_exact(&mut bytes)?;
    Ok(bytes)
}

fn head(stream: &mut TcpStream) -> Result<String> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.extend(take(stream, 1)?);
    }
    Ok(String::from_utf8(head)?)
}

/// Speaks HTTP, with the login `me:p@ss`, and SOCKS5. It leads only to `server`, and tells of each tunnel.
pub fn proxy(server: String) -> Result<(String, Receiver<()>)> {
    let (tell, tunnels) = channel();
    let address = serve(move |mut client| {
        if take(&mut client, 1)? == [5] {
            let methods = take(&mut client, 1)?[0];
            take(&mut client, methods)?;
            client.write_all(&[5, 0])?;
            let to = take(&mut client, 10)?;
            ensure!(
                format!("{}.{}.{}.{}:{}", to[4], to[5], to[6], to[7], u16::from_be_bytes([to[8], to[9]])) == server
            );
            client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
        } else {
            let head = head(&mut client)?;
            ensure!(head.starts_with(&format!("ONNECT {server} ")) && head.contains("Basic bWU6cEBzcw=="));
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        }
        tell.send(())?;
        let upstream = TcpStream::connect(&server)?;
        let pass =
            |mut from: &TcpStream, mut to: &TcpStream| io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Both));
        Ok(thread::scope(|scope| {
            scope.spawn(|| pass(&upstream, &client));
            pass(&client, &upstream)
        })?)
    })?;
    Ok((address, tunnels))
}

/// Renews any token to this one, and gives out the refresh token `rotated`.
pub fn identity_provider(token: String) -> Result<String> {
    serve(move |mut client| {
        head(&mut client)?;
        let endpoint = format!("http://{}/token", client.local_addr()?);
        let body = json!({"token_endpoint": endpoint, "access_token": "unused", "id_token": token, "refresh_token": "rotated"});
        write!(client, "HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n\r\n{body}")?;
        client.shutdown(Shutdown::Write)?;
        Ok(io::copy(&mut client, &mut io::sink()).map(drop)?)
    })
}
