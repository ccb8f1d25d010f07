//! The base64 of one dump, apart from what a terminal and other tasks have added to it.
//!
//! Plain base64 has no checksum, and one lost character spoils all that follows. But every line
//! except the last has the same width, so only whole lines are passed on.

/// The characters that the target puts on a line.
pub const WIDTH: usize = 76;
/// A line with this much base64 in a row is part of the dump, whatever else it holds.
const TELLING_RUN: usize = 32;

#[derive(Default)]
pub struct Base64Lines {
    /// What stood before the mark that began the dump, such as a timestamp.
    prefix: Vec<u8>,
    /// The width of the lines, once there has been a whole one.
    width: Option<usize>,
    /// The last line, or the first part of one that the terminal wrapped.
    partial: Vec<u8>,
    /// Words that are other output, unless they turn out to be the last line.
    words: Vec<u8>,
    pub foreign: u64,
}

fn is_base64(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() | matches!(byte, b'+' | b'/' | b'=')
}

impl Base64Lines {
    pub fn new(prefix: &[u8]) -> Self {
        Self { prefix: prefix.into(), ..Self::default() }
    }

    /// The characters that `line` completes, or what is wrong with it.
    pub fn take(&mut self, line: &[u8]) -> Result<Vec<u8>, &'static str> {
        let (bare, width) = (line.trim_ascii(), self.width.unwrap_or(WIDTH));
        if self.width.is_none() && bare.len() == width && bare.iter().all(is_base64) {
            // What stood before the mark was other output that had not ended its line.
            self.prefix.clear();
        }
        let line = after_prefix(&self.prefix, line).unwrap_or(line).trim_ascii();
        let mut characters = line.to_vec();
        if !line.iter().fold(true, |all, byte| all & is_base64(byte)) {
            characters.retain(|byte| !byte.is_ascii_whitespace());
            let is_clean = characters.iter().all(is_base64);
            let longest = line.split(|byte| !is_base64(byte)).max_by_key(|run| run.len());
            match longest.unwrap_or_default() {
                run if run.len() == width => characters = run.into(),
                run if is_clean && (characters.len() == width || run.len() >= TELLING_RUN) => {}
                run if run.len() >= TELLING_RUN => {
                    return Err("the dump has a garbled line, so the rest of it is left out");
                }
                _ => {
                    self.words = if is_clean { characters } else { Vec::new() };
                    self.foreign += 1;
                    return Ok(Vec::new());
                }
            }
        } else if line.is_empty() {
            return Ok(characters);
        }
        self.words.clear();
        // A word or a rule of other output may be all base64, but does not fit where it stands.
        let is_padded = self.partial.ends_with(b"=") && self.partial.len().is_multiple_of(4);
        if characters.starts_with(b"===") || is_padded && characters.len() < TELLING_RUN {
            self.foreign += 1;
            return Ok(Vec::new());
        } else if characters.len() == width && (1..TELLING_RUN).contains(&self.partial.len()) {
            self.foreign += 1;
            self.partial.clear();
        }
        let (before, length) = (self.partial.len(), characters.len());
        self.partial.append(&mut characters);
        // Some program has wrapped the text anew if its first two lines agree on another width.
        let is_rewrapped = self.width.is_none() && before == length && length.is_multiple_of(4);
        if is_rewrapped || self.partial.len().is_multiple_of(width) {
            self.width = Some(if is_rewrapped { length } else { width });
            return Ok(std::mem::take(&mut self.partial));
        } else if before > 0 && self.partial.len() > width {
            return Err(
                "the dump's line before this one has lost or gained characters, so the rest is left out",
            );
        }
        Ok(characters)
    }

    /// The last line.
    pub fn finish(&mut self) -> Vec<u8> {
        let is_spaced = self.partial.is_empty() && self.words.len().is_multiple_of(4);
        std::mem::take(if is_spaced { &mut self.words } else { &mut self.partial })
    }
}

/// The rest of `line`, if it starts as `prefix` does but for its numbers, words and padding.
fn after_prefix<'a>(prefix: &[u8], mut line: &'a [u8]) -> Option<&'a [u8]> {
    let class = |byte: &u8| match byte {
        b'0'..=b'9' => b'0',
        b'a'..=b'z' | b'A'..=b'Z' => b'a',
        _ if byte.is_ascii_whitespace() => b' ',
        _ => *byte,
    };
    let mut tokens = prefix.chunk_by(|a, b| class(a) == class(b)).peekable();
    while let Some(token) = tokens.next() {
        let (kind, is_last) = (class(&token[0]), tokens.peek().is_none());
        if kind == b' ' && !is_last {
            continue;
        } else if kind != b' ' {
            line = line.trim_ascii_start();
        }
        let run = line.iter().take_while(|byte| class(byte) == kind).count();
        // Nothing marks where the last number ends and the base64 begins.
        let length = if is_last { run.min(token.len()) } else { run };
        line = line.get(length..).filter(|_| length > 0)?;
    }
    Some(line)
}
