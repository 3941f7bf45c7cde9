//! An admission webhook on the loopback address, which plays a policy engine or a sidecar injector.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use crate::api::{Objects, crypto};
use crate::components::{self, NAMESPACE, POOL_PATH};
use crate::config::Pool;
use crate::lab::output;
use crate::test::{Test, Undo};
use crate::wait::wait_until;

/// Refusing a pod with this prefix shows that the API server has taken up a webhook.
const PROBE: &str = "webhook-probe";

/// What admission does with a pod.
#[derive(Clone)]
pub enum Verdict {
    /// Refuses it with this message.
    Refuse(&'static str),
    /// Admits it with this JSON Patch applied.
    Change(Value),
}

impl Test {
    /// Passes a verdict on every new helper of a pool.
    pub fn intercept_helpers(&self, pool: &Pool, verdict: Verdict) -> Result<Undo> {
        let of_pool = format!("object.metadata.?annotations[?'{POOL_PATH}'].orValue('') == '{}'", pool.path);
        self.intercept_pods(&of_pool, verdict)
    }

    /// Passes a verdict on every new pod in the product's namespace for which a CEL expression holds.
    pub fn intercept_pods(&self, condition: &str, verdict: Verdict) -> Result<Undo> {
        let name = self.unique_name();
        let probe = format!("{PROBE}-{name}");
        let server = Server::start(verdict)?;
        let is_probe = format!("object.metadata.?name.orValue('') == '{probe}'");
        let configuration = json!({
            "metadata": {"name": name},
            "webhooks": [{
                "name": "pods.e2e.test",
                "clientConfig": {"url": format!("https://127.0.0.1:{}", server.port), "caBundle": server.certificate},
                "rules": [{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}],
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": NAMESPACE}},
                "matchConditions": [{"name": "chosen", "expression": format!("{is_probe} || ({condition})")}],
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
            }],
        });
        let pod = json!({"metadata": {"name": probe}, "spec": self.pod(&probe).into_spec("")});
        let in_force = move || {
            let objection = components::pods().objection_to(pod.clone())?;
            Ok(objection.is_some_and(|message| message.contains("denied the request")))
        };
        let still_in_force = in_force.clone();
        let undo = self.restore_later(move || {
            Objects::<MutatingWebhookConfiguration>::all().delete(&name)?;
            wait_until("the webhook is out of force", || Ok(!still_in_force()?))?;
            drop(server);
            Ok(())
        });
        Objects::<MutatingWebhookConfiguration>::all().create(configuration)?;
        wait_until("the webhook is in force", in_force)?;
        Ok(undo)
    }
}

/// Tests run in the API server's network namespace, so the two share a loopback address.
struct Server {
    port: u16,
    certificate: ByteString,
    stopped: Arc<AtomicBool>,
}

impl Server {
    fn start(verdict: Verdict) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=webhook \
                       -addext subjectAltName=IP:127.0.0.1 -keyout key -out certificate";
        output(Command::new("openssl").current_dir(&folder).args(request.split_whitespace()))?;
        let certificate = std::fs::read(folder.path().join("certificate"))?;
        let key = PrivateKeyDer::from_pem_slice(&std::fs::read(folder.path().join("key"))?)?;
        let chain = vec![CertificateDer::from_pem_slice(&certificate)?];
        let builder = ServerConfig::builder_with_provider(Arc::new(crypto())).with_safe_default_protocol_versions()?;
        let tls = Arc::new(builder.with_no_client_auth().with_single_cert(chain, key)?);

        let listener = TcpListener::bind("127.0.0.1:0")?;
        let server =
            Self { port: listener.local_addr()?.port(), certificate: ByteString(certificate), stopped: Arc::default() };
        let stopped = Arc::clone(&server.stopped);
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten().take_while(|_| !stopped.load(Ordering::SeqCst)) {
                let (tls, verdict) = (Arc::clone(&tls), verdict.clone());
                // A failure reaches the test as the API server's own complaint.
                std::thread::spawn(move || answer(socket, tls, &verdict));
            }
        });
        Ok(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::SeqCst);
        let _wakes_the_listener = TcpStream::connect(("127.0.0.1", self.port));
    }
}

fn answer(socket: TcpStream, tls: Arc<ServerConfig>, verdict: &Verdict) -> Result<()> {
    let mut stream = BufReader::new(StreamOwned::new(ServerConnection::new(tls)?, socket));
    let mut length = 0;
    for line in stream.by_ref().lines() {
        match line?.to_ascii_lowercase().as_str() {
            "" => break,
            header => length = header.strip_prefix("content-length: ").map_or(Ok(length), str::parse)?,
        }
    }
    let review: Value = serde_json::from_reader(stream.by_ref().take(length))?;
    let is_probe = review["request"]["name"].as_str().is_some_and(|name| name.starts_with(PROBE));
    let mut response = match if is_probe { &Verdict::Refuse(PROBE) } else { verdict } {
        Verdict::Refuse(message) => json!({"allowed": false, "status": {"code": 403, "message": message}}),
        Verdict::Change(patch) => {
            json!({"allowed": true, "patchType": "JSONPatch", "patch": ByteString(serde_json::to_vec(patch)?)})
        }
    };
    response["uid"] = review["request"]["uid"].clone();
    let body =
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}).to_string();
    let head = format!("Content-Type: application/json\r\nContent-Length: {}\r\nConnection: close", body.len());
    stream.get_mut().write_all(format!("HTTP/1.1 200 OK\r\n{head}\r\n\r\n{body}").as_bytes())?;
    Ok(stream.get_mut().flush()?)
}
