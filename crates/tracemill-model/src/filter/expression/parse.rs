//! The grammar of expressions. It never backtracks far, so a mistake is reported where it is.

use std::cmp::Ordering;

use wildmatch::WildMatch;
use winnow::Parser;
use winnow::ascii::{Caseless, dec_uint};
use winnow::combinator::{alt, delimited, not, opt, preceded, repeat, terminated};
use winnow::error::EmptyError;
use winnow::token::{none_of, one_of, take_till, take_while};

use super::Logic;
use super::compare::{Comparison, Number, Operator, Written};
use super::operand::{Path, Step};
use crate::{Error, printable};

const MAX_DEPTH: usize = 100;

pub fn parse(text: &str) -> Result<(Logic, Vec<Comparison>), Error> {
    let mut reader = Reader { text, rest: text.trim_start(), comparisons: Vec::new() };
    let logic = reader.alternatives(0)?;
    if !reader.rest.is_empty() {
        return Err(reader.mistake(match reader.rest.starts_with(')') {
            true => "this `)` has no `(`",
            false => "expected `&&`, `||` or the end; text with spaces or operators needs quotes",
        }));
    }
    Ok((logic, reader.comparisons))
}

struct Reader<'a> {
    text: &'a str,
    /// What is left of `text`. It never starts with a space.
    rest: &'a str,
    comparisons: Vec<Comparison>,
}

impl<'a> Reader<'a> {
    /// Consumes `token` if it comes next.
    fn next<T>(&mut self, token: impl Parser<&'a str, T, EmptyError>) -> Option<T> {
        let found = opt(token).parse_next(&mut self.rest).ok()?;
        self.rest = self.rest.trim_start();
        found
    }

    fn mistake(&self, problem: &str) -> Error {
        self.mistake_at(self.rest, problem)
    }

    fn mistake_at(&self, rest: &str, problem: &str) -> Error {
        let column = printable(&self.text[..self.text.len() - rest.len()]).chars().count();
        Error::Usage(format!(
            "{problem}\n    {}\n    {}^",
            printable(self.text),
            " ".repeat(column)
        ))
    }

    fn alternatives(&mut self, depth: usize) -> Result<Logic, Error> {
        self.joined("||", "or", Logic::Any, |reader| {
            reader.joined("&&", "and", Logic::All, |reader| reader.condition(depth))
        })
    }

    fn joined(
        &mut self,
        sign: &'static str,
        word: &'static str,
        join: fn(Vec<Logic>) -> Logic,
        part: impl Fn(&mut Self) -> Result<Logic, Error>,
    ) -> Result<Logic, Error> {
        let mut parts = vec![part(self)?];
        while self.next(keyword(sign, word)).is_some() {
            parts.push(part(self)?);
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { join(parts) })
    }

    fn condition(&mut self, depth: usize) -> Result<Logic, Error> {
        if depth > MAX_DEPTH {
            Err(self.mistake(&format!("conditions are nested more than {MAX_DEPTH} deep")))
        } else if self.next(keyword("!", "not")).is_some() {
            Ok(Logic::Not(Box::new(self.condition(depth + 1)?)))
        } else if self.next('(').is_some() {
            let inner = self.alternatives(depth + 1)?;
            self.next(')').ok_or_else(|| self.mistake("expected `&&`, `||` or `)`"))?;
            Ok(inner)
        } else {
            let comparison = self.comparison()?;
            self.comparisons.push(comparison);
            Ok(Logic::Test(self.comparisons.len() - 1))
        }
    }

    fn comparison(&mut self) -> Result<Comparison, Error> {
        let left = self.next(path).ok_or_else(|| self.mistake("expected the name of a field"))?;
        let short = alt(("=", "<", ">", "~", terminated("&", not('&'))));
        let sign = self.next(alt(("==", "!=", "<=", ">=", "!~", short)));
        let sign = sign.ok_or_else(|| self.mistake("expected one of == != < <= > >= & ~ !~"))?;
        let at_value = self.rest;
        let mut right = self.value()?;
        let operator = match sign {
            "<" => Operator::Order(Ordering::is_lt),
            "<=" => Operator::Order(Ordering::is_le),
            ">" => Operator::Order(Ordering::is_gt),
            ">=" => Operator::Order(Ordering::is_ge),
            "~" | "!~" => {
                right.path = None;
                Operator::Glob(WildMatch::new(&right.text))
            }
            "&" if right.path.is_none() && !matches!(right.number, Some(Number::Integer(_))) => {
                return Err(self.mistake_at(at_value, "`&` needs an integer or a field"));
            }
            "&" => Operator::AnyBit,
            _ => Operator::Order(Ordering::is_eq),
        };
        Ok(Comparison { left, operator, negated: sign.starts_with('!'), right })
    }

    fn value(&mut self) -> Result<Written, Error> {
        let start = self.rest;
        if let Some(quote @ ('"' | '\'')) = start.chars().next() {
            let escaped = preceded('\\', one_of([quote, '\\']));
            let text =
                self.next(delimited(quote, repeat(0.., alt((escaped, none_of(quote)))), quote));
            let text = text.ok_or_else(|| self.mistake("this quote is never closed"))?;
            return Ok(Written { text, number: None, path: None });
        }
        let ends_word = |c: char| c.is_whitespace() || "()&|!=<>~\"'".contains(c);
        let word =
            self.next(take_till(1.., ends_word)).ok_or_else(|| self.mistake("expected a value"))?;
        let number = number(word).map_err(|problem| self.mistake_at(start, problem))?;
        Ok(Written { text: word.into(), number, path: path.parse(word).ok() })
    }
}

fn is_in_name(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// The operator spelled `sign` or `word`.
fn keyword<'a>(
    sign: &'static str,
    word: &'static str,
) -> impl Parser<&'a str, &'a str, EmptyError> {
    alt((sign, terminated(Caseless(word), not(one_of(is_in_name)))))
}

fn name(input: &mut &str) -> Result<String, EmptyError> {
    let start = not(one_of(|first: char| first.is_ascii_digit()));
    preceded(start, take_while(1.., is_in_name)).map(String::from).parse_next(input)
}

fn path(input: &mut &str) -> Result<Path, EmptyError> {
    let member = preceded('.', name).map(Step::Member);
    let element = delimited('[', dec_uint, ']').map(Step::Element);
    let (name, steps) = (name, repeat(0.., alt((member, element)))).parse_next(input)?;
    Ok(Path { name, steps })
}

/// The number that `word` spells, if it spells one.
fn number(word: &str) -> Result<Option<Number>, &'static str> {
    let unsigned = word.strip_prefix(['-', '+']).unwrap_or(word);
    let hexadecimal = unsigned.strip_prefix("0x").or(unsigned.strip_prefix("0X"));
    let (digits, radix) = hexadecimal.map_or((unsigned, 10), |digits| (digits, 16));
    if digits.is_empty() || !digits.chars().all(|digit| digit.is_digit(radix)) {
        // Rust would also take `inf` and `nan`, which here are words.
        let has_digits = word.contains(|c: char| c.is_ascii_digit());
        return Ok(word.parse().ok().filter(|_| has_digits).map(Number::Float));
    }
    let sign = if word.starts_with('-') { -1 } else { 1 };
    let value = u64::from_str_radix(digits, radix).ok().map(|value| sign * i128::from(value));
    let value = value.filter(|&value| value >= i64::MIN.into());
    Ok(Some(Number::Integer(value.ok_or("this integer does not fit in 64 bits")?)))
}
