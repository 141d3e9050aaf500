//! A completed operation as the replay cache holds it. Processes of different releases share a cache,
//! so an entry of another version is a miss.

use bytes::{Buf, BufMut, Bytes};

use super::answer::Answer;
use super::fields::{put_field, take_field};
use crate::model::Timestamp;

const VERSION: u8 = 1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Cached {
    pub(crate) fingerprint: Bytes,
    pub(crate) answer: Answer,
    /// When it was claimed, when it completed, and when it expires.
    pub(crate) times: [Timestamp; 3],
}

impl Cached {
    /// `None` for an answer with no summary, which only a receipt has.
    pub(crate) fn encode(&self) -> Option<Vec<u8>> {
        let mut out = vec![VERSION];
        self.times.iter().for_each(|time| out.put_i64(time.as_micros()));
        put_field(&mut out, &self.fingerprint);
        put_field(&mut out, self.answer.verdict.as_ref()?);
        out.put_u8(self.answer.content.is_some().into());
        put_field(&mut out, self.answer.content.as_deref().unwrap_or_default());
        Some(out)
    }

    pub(crate) fn decode(mut input: Bytes) -> Option<Self> {
        input.try_get_u8().ok().filter(|version| *version == VERSION)?;
        let mut time = || input.try_get_i64().ok().map(Timestamp::from_micros);
        let times = [time()?, time()?, time()?];
        let (fingerprint, verdict) = (take_field(&mut input)?, Some(take_field(&mut input)?));
        let (has_content, content) = (input.try_get_u8().ok()? != 0, take_field(&mut input)?);
        let answer = Answer { verdict, content: has_content.then_some(content) };
        input.is_empty().then_some(Self { fingerprint, answer, times })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_pinned_and_no_part_of_one_is_read() {
        let answer = Answer { verdict: Some("v".into()), content: Some("c".into()) };
        let times = [1, 2, 3].map(Timestamp::from_micros);
        let cached = Cached { fingerprint: "f".into(), answer, times };
        let bytes = Bytes::from(cached.encode().unwrap());
        let times = [1i64, 2, 3].map(i64::to_be_bytes).concat();
        assert_eq!(bytes, [&[1][..], &times, b"\0\0\0\x01f\0\0\0\x01v\x01\0\0\0\x01c"].concat());
        assert_eq!(Cached::decode(bytes.clone()), Some(cached));
        assert!((0..bytes.len()).all(|end| Cached::decode(bytes.slice(..end)).is_none()));
    }
}
