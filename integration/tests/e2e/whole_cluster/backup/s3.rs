//! A real S3 server in the cluster's network, with one restic repository.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use anyhow::{Result, ensure};
use holdfast_integration::lab::output;
use holdfast_integration::wait_until;
use tempfile::TempDir;

/// The control plane's address, which pods reach. The tests run in its network.
const HOST: &str = "198.18.0.1";
const USER: &str = "backup";
const KEY: &str = "only-for-this-test";
pub const PASSWORD: &str = "right";

pub struct S3 {
    server: Child,
    address: SocketAddr,
    _folder: TempDir,
}

impl S3 {
    pub fn start() -> Result<Self> {
        let (folder, address) = (TempDir::new()?, TcpListener::bind((HOST, 0))?.local_addr()?);
        // It must also end if the tests are killed.
        let server = Command::new("setpriv")
            .args(["--pdeathsig", "KILL", "minio"])
            .args(["server", "--quiet", "--address", &address.to_string(), "--certs-dir"])
            .args([folder.path().join("certs"), folder.path().join("data")])
            .envs([("MINIO_ROOT_USER", USER), ("MINIO_ROOT_PASSWORD", KEY)])
            .envs([("MINIO_UPDATE", "off"), ("MINIO_CALLHOME_ENABLE", "off"), ("MINIO_BROWSER", "off")])
            .env("HOME", folder.path())
            .stdin(Stdio::null())
            .spawn()?;
        let mut s3 = Self { server, address, _folder: folder };
        wait_until("the S3 server listens", || {
            ensure!(s3.server.try_wait()?.is_none(), "it has ended");
            Ok(TcpStream::connect(address).is_ok())
        })?;
        Ok(s3)
    }

    /// What restic needs in its environment.
    pub fn variables(&self, password: &str) -> [(&'static str, String); 4] {
        [
            ("RESTIC_REPOSITORY", format!("s3:http://{}/backups/database", self.address)),
            ("RESTIC_PASSWORD", password.to_owned()),
            ("AWS_ACCESS_KEY_ID", USER.to_owned()),
            ("AWS_SECRET_ACCESS_KEY", KEY.to_owned()),
        ]
    }

    /// Runs restic on the repository, and returns what it printed.
    pub fn restic(&self, args: &[&str]) -> Result<String> {
        output(Command::new("restic").arg("--no-cache").args(args).envs(self.variables(PASSWORD)))
    }
}

impl Drop for S3 {
    fn drop(&mut self) {
        let _has_ended = self.server.kill().and_then(|()| self.server.wait());
    }
}
