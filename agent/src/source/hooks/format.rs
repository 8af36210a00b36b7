//! A tracepoint's record, read by the `format` file with which the kernel describes it.

#[derive(Default)]
pub struct Format(Vec<Field>);

struct Field {
    name: String,
    offset: usize,
    size: usize,
    /// It holds only where the data is, and how long.
    is_indirect: bool,
}

impl Format {
    pub fn parse(text: &str) -> Self {
        let field = |line: &str| {
            let mut parts = line.trim().strip_prefix("field:")?.split(';').map(str::trim);
            let declaration = parts.next()?;
            let is_indirect = declaration.starts_with("__data_loc");
            let before_length =
                if is_indirect { declaration } else { declaration.split('[').next()? };
            let mut number = |key: &str| parts.next()?.strip_prefix(key)?.parse().ok();
            let name = before_length.rsplit([' ', '*']).next()?.to_owned();
            Some(Field { name, offset: number("offset:")?, size: number("size:")?, is_indirect })
        };
        Self(text.lines().filter_map(field).collect())
    }

    pub fn bytes<'a>(&self, record: &'a [u8], name: &str) -> Option<&'a [u8]> {
        let field = self.0.iter().find(|field| field.name == name)?;
        let own = record.get(field.offset..)?.get(..field.size)?;
        match *own {
            [low, high, length_low, length_high] if field.is_indirect => {
                let (at, length) = (
                    u16::from_le_bytes([low, high]),
                    u16::from_le_bytes([length_low, length_high]),
                );
                // Only the start of a long record is copied.
                let rest = record.get(at.into()..)?;
                Some(rest.get(..length.into()).unwrap_or(rest))
            }
            _ => Some(own),
        }
    }

    /// A number of four or eight bytes whose value fits in four.
    pub fn number(&self, record: &[u8], name: &str) -> Option<i32> {
        Some(i32::from_le_bytes(*self.bytes(record, name)?.first_chunk()?))
    }

    pub fn text(&self, record: &[u8], name: &str) -> Option<String> {
        self.bytes(record, name).map(super::bytes::text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_are_found_by_name() {
        let format = Format::parse(
            "name: sample\nformat:\n\
             \tfield:long status;\toffset:0;\tsize:8;\tsigned:1;\n\
             \tfield:__data_loc char[] addr;\toffset:8;\tsize:4;\tsigned:0;\n\
             \tfield:unsigned char src[sizeof(struct sockaddr_in6)];\toffset:12;\tsize:2;\tsigned:0;\n\
             \tfield:int beyond;\toffset:99;\tsize:4;\tsigned:1;\n",
        );
        let record = [&(-111i64).to_le_bytes()[..], &[14, 0, 4, 0], &[7, 8], b"::1\0"].concat();
        assert_eq!(format.number(&record, "status"), Some(-111));
        assert_eq!(format.text(&record, "addr").as_deref(), Some("::1"));
        assert_eq!(format.bytes(&record, "src"), Some(&[7, 8][..]));
        assert_eq!(format.number(&record, "beyond"), None);
    }
}
