//! The names of a split model's files.

/// `STEM-00002-of-00003.gguf`, taken apart.
pub struct ShardName<'a> {
    pub stem: &'a str,
    pub count: u64,
}

impl<'a> ShardName<'a> {
    pub fn parse(name: &'a str) -> Option<Self> {
        let five_digits = |digits: &str| digits.parse::<u64>().ok().filter(|&number| digits.len() == 5 && number > 0);
        let (rest, count) = name.strip_suffix(".gguf")?.rsplit_once("-of-")?;
        let (stem, number) = rest.rsplit_once('-')?;
        five_digits(number).and(five_digits(count)).map(|count| Self { stem, count })
    }

    /// Shards count from 1.
    pub fn numbered(&self, number: u64) -> String {
        format!("{}-{number:05}-of-{:05}.gguf", self.stem, self.count)
    }
}
