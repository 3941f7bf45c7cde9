//! The client of the Kubernetes API that every binary uses.
//!
//! The API server accepts more than the client's types can hold: any year in a time, any JSON at all in
//! `managedFields`, and thousands of levels of nesting in a custom resource. One such object would fail the whole list
//! that it is in, and be missed by a watch. So each answer is cut down to what can be read, before it is parsed.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use hyper::{
    Response,
    body::{Body, Bytes, Frame},
    header::CONTENT_TYPE,
};
use kube::client::ClientBuilder;
use tower::util::MapResponseLayer;

/// Far deeper than any field that is read, and half of what the parser allows.
const MAX_DEPTH: usize = 64;
const EARLIEST: &[u8] = b"0001-01-01T00:00:00Z";
const LATEST: &[u8] = b"9999-01-01T00:00:00Z";

/// A client that can read every object which the API server has accepted.
pub fn client(config: kube::Config) -> kube::Result<kube::Client> {
    Ok(ClientBuilder::try_from(config)?.with_layer(&MapResponseLayer::new(readable)).build())
}

/// The layer that [`client`] adds, for a client that is put together elsewhere.
pub fn readable<B>(response: Response<B>) -> Response<Readable<B>> {
    let is_json = response.headers().get(CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(b"application/json"));
    response.map(|body| Readable { body, filter: is_json.then(Filter::default) })
}

/// A body that is cut down as it is read.
pub struct Readable<B> {
    body: B,
    filter: Option<Filter>,
}

impl<B: Body<Data = Bytes> + Unpin> Body for Readable<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let Self { body, filter } = self.get_mut();
        let frame = ready!(Pin::new(body).poll_frame(context));
        Poll::Ready(match (frame, filter) {
            (Some(Ok(frame)), Some(filter)) => Some(Ok(frame.map_data(|chunk| Bytes::from(filter.pass(&chunk))))),
            (frame, _) => frame,
        })
    }
}

/// What a key says of its value.
#[derive(Clone, Copy, Default, PartialEq)]
enum Key {
    Time,
    ManagedFields,
    /// Users choose its keys, and its values are only text.
    TextMap,
    #[default]
    Other,
}

impl Key {
    fn of(name: &[u8]) -> Self {
        let ends = |end: &str| name.ends_with(end.as_bytes());
        match name {
            b"managedFields" => Self::ManagedFields,
            b"annotations" | b"data" | b"parameters" | b"options" | b"volumeAttributes" => Self::TextMap,
            b"time" | b"timeAdded" => Self::Time,
            _ if ends("Time") || ends("Timestamp") || ends("At") => Self::Time,
            _ => Self::Other,
        }
    }
}

/// Goes through a stream of JSON documents in whatever chunks it comes.
#[derive(Default)]
struct Filter {
    depth: usize,
    /// The depth of the list or map that is being emptied.
    emptied: Option<usize>,
    /// The depth of `managedFields`. Only its plain names matter, so other text is emptied, and each number is 0.
    fields: Option<usize>,
    in_number: bool,
    in_text_map: bool,
    /// Of the last string, until a comma or a bracket.
    key: Key,
    /// A string whose end has not come yet.
    unfinished: Vec<u8>,
}

impl Filter {
    fn pass(&mut self, chunk: &[u8]) -> Vec<u8> {
        let mut joined = std::mem::take(&mut self.unfinished);
        let mut rest = if joined.is_empty() {
            chunk
        } else {
            joined.extend_from_slice(chunk);
            &joined[..]
        };
        let mut output = Vec::with_capacity(rest.len());
        while let Some((&byte, after)) = rest.split_first() {
            if byte != b'"' {
                output.extend(self.zeroed(byte).filter(|_| self.keeps(byte)));
                rest = after;
                continue;
            }
            let Some(length) = string_length(after) else {
                self.unfinished = rest.to_vec();
                break;
            };
            let is_plain = |byte: &u8| byte.is_ascii_graphic() && *byte != b'\\';
            let text = Some(&after[..length]).filter(|it| self.fields.is_none() || it.iter().all(is_plain));
            let text = text.unwrap_or_default();
            if self.emptied.is_none() {
                let is_time = self.key == Key::Time && !self.in_text_map;
                output.push(b'"');
                output.extend_from_slice(if is_time { clamped(text) } else { text });
                output.push(b'"');
                self.key = Key::of(text);
            }
            rest = &after[length + 1..];
        }
        output.shrink_to_fit();
        output
    }

    fn zeroed(&mut self, byte: u8) -> Option<u8> {
        let was_in_number = self.in_number;
        let is_numeric = matches!(byte, b'0'..=b'9' | b'-') || (was_in_number && b"+.eE".contains(&byte));
        self.in_number = is_numeric && self.fields.is_some();
        if self.in_number { (!was_in_number).then_some(b'0') } else { Some(byte) }
    }

    /// Takes a byte that is not in a string.
    fn keeps(&mut self, byte: u8) -> bool {
        let was_emptying = self.emptied.is_some();
        match byte {
            b'{' | b'[' => {
                let key = std::mem::take(&mut self.key);
                self.depth += 1;
                self.in_text_map = key == Key::TextMap;
                self.fields = self.fields.or((key == Key::ManagedFields).then_some(self.depth));
                if !was_emptying && self.depth > MAX_DEPTH {
                    self.emptied = Some(self.depth);
                }
            }
            b'}' | b']' => {
                self.emptied = self.emptied.filter(|depth| *depth != self.depth);
                self.fields = self.fields.filter(|depth| *depth != self.depth);
                (self.depth, self.in_text_map, self.key) = (self.depth.saturating_sub(1), false, Key::Other);
            }
            b',' => self.key = Key::Other,
            _ => {}
        }
        !was_emptying || self.emptied.is_none()
    }
}

/// The bytes before the closing quote.
fn string_length(text: &[u8]) -> Option<usize> {
    let mut length = 0;
    loop {
        length += text.get(length..)?.iter().position(|byte| matches!(byte, b'"' | b'\\'))?;
        if text[length] == b'"' {
            return Some(length);
        }
        length += 2;
    }
}

/// The API server writes a time in UTC, with as many digits as its year needs.
fn clamped(time: &[u8]) -> &[u8] {
    let digits = time.iter().take_while(|byte| byte.is_ascii_digit()).count();
    match time {
        // A label may have such a key and such digits, but no colon.
        _ if !time.contains(&b':') => time,
        [b'-', .., b'Z'] => EARLIEST,
        [.., b'Z'] if digits > 4 || time.starts_with(b"9999-") => LATEST,
        _ => time,
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::apps::v1::StatefulSet;
    use serde_json::{Value, json};

    use super::*;

    /// Also shows that it does not matter where the chunks end.
    fn filtered(input: &[u8]) -> String {
        let in_chunks = |size| {
            let mut filter = Filter::default();
            input.chunks(size).flat_map(|chunk| filter.pass(chunk)).collect::<Vec<u8>>()
        };
        let whole = in_chunks(input.len());
        assert!((1..40).all(|size| in_chunks(size) == whole));
        String::from_utf8(whole).unwrap()
    }

    #[test]
    fn any_year_can_be_read_and_stays_on_its_side_of_the_present() {
        for (time, year) in [
            ("9999-12-31T23:59:59Z", "9999"),
            ("10000-01-01T22:59:59Z", "9999"),
            ("292277026596-12-04T15:30:07.000000Z", "9999"),
            ("-0001-12-31T01:00:00Z", "0001"),
            ("0000-01-01T00:00:00Z", "0000"),
            ("2025-06-01T00:00:00Z", "2025"),
        ] {
            let condition = json!({"type": "", "status": "", "lastTransitionTime": time});
            let set = json!({"metadata": {"deletionTimestamp": time}, "status": {"conditions": [condition]}});
            let set: StatefulSet = serde_json::from_str(&filtered(set.to_string().as_bytes())).unwrap();
            assert!(set.metadata.deletion_timestamp.unwrap().0.to_string().starts_with(year), "{time}");
        }
    }

    #[test]
    fn what_users_wrote_as_text_is_never_changed() {
        let time = "9999-12-31T23:59:59Z";
        let tricky = json!({"expiryTime": time, "managedFields": "[\"\\", "quoted": format!(r#"{{"time":"{time}"}}"#)});
        let labels = json!({"createdAt": "20261229T044051Z"});
        let object =
            json!({"labels": labels, "annotations": tricky, "data": tricky, "directory": time, "list": ["time", time]});
        let stream = format!("{object}\n{object:#}\n");
        assert_eq!(filtered(stream.as_bytes()), stream);
    }

    #[test]
    fn managed_fields_may_hold_anything() {
        let set = b"{\"metadata\":{\"managedFields\":[{\"fieldsV1\":{\"\xff\\ud800]\":1e999}}],\"name\":\"a\"}}";
        assert_eq!(filtered(set), r#"{"metadata":{"managedFields":[{"fieldsV1":{"":0}}],"name":"a"}}"#);
    }

    /// The gate reads there who bound a PV.
    #[test]
    fn ordinary_managed_fields_are_kept() {
        let fields = json!({"f:spec": {"f:claimRef": {".": {}, "f:uid": {}}}});
        let entries = json!([{"manager": "a-1", "time": "2025-06-01T00:00:00Z", "fieldsV1": fields}, {"time": null}]);
        let object = json!({"metadata": {"managedFields": entries, "name": "é"}, "spec": {"replicas": 12}}).to_string();
        assert_eq!(filtered(object.as_bytes()), object);
    }

    #[test]
    fn deep_nesting_is_cut_and_its_neighbours_are_kept() {
        let deep = format!(r#"{{"a":{}1{},"phase":"Copying"}}"#, r#"[{"x":"#.repeat(5000), "}]".repeat(5000));
        assert_eq!(serde_json::from_str::<Value>(&filtered(deep.as_bytes())).unwrap()["phase"], "Copying");
    }
}
