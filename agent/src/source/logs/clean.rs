//! Removes what terminals, mail and web pages add to a line.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

/// Only the tags of mail, since logs are full of other things in angle brackets.
const MARKUP: &str = concat!(
    r"(?-u)(?P<colour>(?:\x1b|\^\[|#033|\\x1b|\\u001b)\[[0-9;?]*[A-Za-z])",
    r"|(?P<break>(?i:</?(?:br|div|p|pre|li|tr|blockquote)(?: (?u:[^<>])*)?/?>)|#012|=0A=?$)",
    r"|(?P<tag>(?i:</?(?:wbr|span|font|a|b|i|u|em|strong|tt|code|td|o:p|html|body)(?: (?u:[^<>])*)?/?>))",
    r"|&(?P<entity>#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|lt|gt|amp|quot|apos|nbsp|shy);",
    r"|=(?P<quoted>3D|20$|09$|C2=A0)",
);

/// The text without colours, tags, entities and invisible characters. A `<br>` becomes a newline.
pub fn strip_markup(line: &[u8]) -> Cow<'_, str> {
    static PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(MARKUP).ok());
    let mut text = String::from_utf8_lossy(line);
    if let Some(Cow::Owned(bare)) = PATTERN.as_ref().map(|it| it.replace_all(&text, replacement)) {
        text = bare.into();
    }
    if text.is_ascii() && !text.contains('\0') {
        text
    } else {
        text.chars().filter_map(plain).collect()
    }
}

fn replacement(found: &Captures) -> String {
    let character = match (found.name("entity"), found.name("quoted")) {
        (Some(name), _) => entity(name.as_str()),
        (_, Some(code)) => Some(if code.as_str() == "3D" { '=' } else { ' ' }),
        _ => found.name("break").map(|_| '\n'),
    };
    character.into_iter().collect()
}

fn entity(name: &str) -> Option<char> {
    match name {
        "lt" => Some('<'),
        "gt" => Some('>'),
        "amp" => Some('&'),
        "quot" => Some('"'),
        "apos" => Some('\''),
        "nbsp" => Some(' '),
        _ => {
            let number = name.strip_prefix('#')?;
            let hex = number.strip_prefix(['x', 'X']);
            char::from_u32(hex.map_or(number.parse(), |hex| u32::from_str_radix(hex, 16)).ok()?)
        }
    }
}

/// Undoes a word processor's typography.
fn plain(c: char) -> Option<char> {
    match c {
        '\0' | '\u{ad}' | '\u{200b}'..='\u{200d}' | '\u{2060}' | '\u{feff}' | '\u{fffd}' => None,
        '\u{a0}' | '\u{2002}'..='\u{200a}' | '\u{202f}' => Some(' '),
        '\u{2010}'..='\u{2013}' | '\u{2212}' => Some('-'),
        '‘' | '’' => Some('\''),
        '“' | '”' => Some('"'),
        _ => Some(c),
    }
}

/// The line without the `>` of replies, and without space at its ends.
pub fn unquote(line: &str) -> &str {
    line.trim_start_matches(['>', ' ', '\t']).trim_end()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_goes_and_a_log_s_own_brackets_stay() {
        let line = "\x1b[1;31mwc.sta<wbr>tus\x1b[0m&nbsp;=3D 5<br/>post-&gt;buf &#x60;a&#39; eth0<0> qp=20 é";
        assert_eq!(strip_markup(line.as_bytes()), "wc.status = 5\npost->buf `a' eth0<0> qp=20 é");
    }
}
