//! Tokens' bytes to text, as they arrive.

/// Whatever the cuts between pushes, the output joins to the lossy UTF-8 reading of all the bytes.
#[derive(Clone, Debug)]
pub struct Detokenizer {
    /// The start of a character whose end has yet to come.
    partial: Vec<u8>,
    drop_space: bool,
}

impl Detokenizer {
    /// `drop_space` leaves out the first byte, if it is a space.
    pub(super) fn new(drop_space: bool) -> Self {
        Self { partial: Vec::new(), drop_space }
    }

    /// Appends to `text` the characters that `bytes` completes.
    pub fn push(&mut self, mut bytes: &[u8], text: &mut String) {
        if !bytes.is_empty() && std::mem::take(&mut self.drop_space) {
            bytes = bytes.strip_prefix(b" ").unwrap_or(bytes);
        }
        self.partial.extend_from_slice(bytes);
        let tail = self.partial.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let may_complete = str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
        let settled = self.partial.len() - if may_complete { tail.len() } else { 0 };
        text.push_str(&String::from_utf8_lossy(&self.partial[..settled]));
        self.partial.drain(..settled);
    }

    /// Appends U+FFFD if a character was left unfinished.
    pub fn finish(&mut self, text: &mut String) {
        text.push_str(&String::from_utf8_lossy(&std::mem::take(&mut self.partial)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pushes(mut detokenizer: Detokenizer, tokens: &[&[u8]]) -> Vec<String> {
        let push = |bytes: &&[u8]| {
            let mut text = String::new();
            detokenizer.push(bytes, &mut text);
            text
        };
        tokens.iter().map(push).collect()
    }

    #[test]
    fn a_character_comes_out_with_its_last_byte_and_a_stray_byte_at_once() {
        let tokens: [&[u8]; 4] = [b"a\xF0\x9F", b"\x98", b"\x80", b"\xFF"];
        assert_eq!(pushes(Detokenizer::new(false), &tokens), ["a", "", "😀", "\u{FFFD}"]);
    }

    #[test]
    fn only_the_very_first_space_is_dropped() {
        assert_eq!(pushes(Detokenizer::new(true), &[b"", b"  a", b" b"]), ["", " a", " b"]);
        assert_eq!(pushes(Detokenizer::new(true), &[b"a", b" b"]), ["a", " b"]);
    }

    #[test]
    fn any_cuts_of_any_bytes_join_to_their_lossy_reading() {
        let alphabet = [b"a \xFF\xC0\xED\xA0", "é€😀".as_bytes()].concat();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let mut detokenizer = Detokenizer::new(false);
            let (mut bytes, mut text) = (Vec::new(), String::new());
            for _ in 0..random.usize(..8) {
                let start = random.usize(..alphabet.len());
                let token = &alphabet[start..alphabet.len().min(start + random.usize(..5))];
                bytes.extend(token);
                detokenizer.push(token, &mut text);
                assert!(detokenizer.partial.len() < 4);
            }
            detokenizer.finish(&mut text);
            assert_eq!(text, String::from_utf8_lossy(&bytes));
        }
    }
}
