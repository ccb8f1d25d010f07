//! The grammar of C expressions, as the preprocessor leaves them in a `print fmt`.

use winnow::Parser;
use winnow::combinator::{alt, eof, opt, preceded, repeat, separated, terminated};
use winnow::error::EmptyError;

use super::literals::{Integer, Parsed, character, identifier, integer, mark, string};
use super::number::Operator;
use crate::tracefs::c_type::CType;

/// Bounds the height of a tree, and so the recursion of everything that walks one. The deepest
/// real expressions, those for `gfp_flags`, reach about 30.
const MAX_DEPTH: usize = 200;

#[derive(Debug)]
pub enum Expr<'a> {
    Integer(Integer),
    String(Vec<u8>),
    Name(&'a str),
    /// `REC->name`.
    Field(&'a str),
    /// One of `- + ~ ! & *`, and its operand.
    Unary(u8, Box<Self>),
    /// Operators to apply from left to right. A list, so that a long chain is not a deep tree.
    Chain(Box<Self>, Vec<(Operator, Self)>),
    /// `a ? b : c`.
    Choice(Box<[Self; 3]>),
    /// `a[b]`.
    Index(Box<[Self; 2]>),
    Cast(Type<'a>, Box<Self>),
    SizeOf(Type<'a>),
    Call(&'a str, Vec<Self>),
    /// `{ a, b }`.
    Braces(Vec<Self>),
}

#[derive(Debug)]
pub enum Type<'a> {
    Named(&'a str),
    Of(Box<Expr<'a>>),
}

/// The format string and its arguments.
pub fn parse(mut input: &str) -> Option<(Vec<u8>, Vec<Expr<'_>>)> {
    let arguments = repeat(0.., preceded(mark(","), nested(0)));
    terminated((string, arguments), eof).parse_next(&mut input).ok()
}

fn nested<'a>(depth: usize) -> impl Parser<&'a str, Expr<'a>, EmptyError> {
    move |input: &mut &'a str| expression(input, depth + 1)
}

/// Consumes the punctuation `text` if it comes next.
fn skip(input: &mut &str, text: &'static str) -> bool {
    matches!(opt(mark(text)).parse_next(input), Ok(Some(_)))
}

fn expression<'a>(input: &mut &'a str, depth: usize) -> Parsed<Expr<'a>> {
    let condition = chain(input, 0, depth)?;
    if !skip(input, "?") {
        return Ok(condition);
    }
    let (yes, _, no) = (nested(depth), mark(":"), nested(depth)).parse_next(input)?;
    Ok(Expr::Choice(Box::new([condition, yes, no])))
}

/// Operands joined by operators that bind more tightly than `looser`.
fn chain<'a>(input: &mut &'a str, looser: u8, depth: usize) -> Parsed<Expr<'a>> {
    let first = unary(input, depth)?;
    let mut rest = Vec::new();
    while let Some((text, operator, binding)) = operator(input).filter(|found| found.2 > looser) {
        skip(input, text);
        rest.push((operator, chain(input, binding, depth + 1)?));
    }
    Ok(if rest.is_empty() { first } else { Expr::Chain(Box::new(first), rest) })
}

/// The binary operator that `input` starts with, and how tightly it binds.
fn operator(input: &str) -> Option<(&'static str, Operator, u8)> {
    Some(match input.as_bytes() {
        [b'|', b'|', ..] => ("||", Operator::Either, 1),
        [b'&', b'&', ..] => ("&&", Operator::Both, 2),
        [b'|', ..] => ("|", Operator::Or, 3),
        [b'^', ..] => ("^", Operator::Xor, 4),
        [b'&', ..] => ("&", Operator::And, 5),
        [b'=', b'=', ..] => ("==", Operator::Equal, 6),
        [b'!', b'=', ..] => ("!=", Operator::Unequal, 6),
        [b'<', b'<', ..] => ("<<", Operator::ShiftLeft, 8),
        [b'>', b'>', ..] => (">>", Operator::ShiftRight, 8),
        [b'<', b'=', ..] => ("<=", Operator::AtMost, 7),
        [b'>', b'=', ..] => (">=", Operator::AtLeast, 7),
        [b'<', ..] => ("<", Operator::Less, 7),
        [b'>', ..] => (">", Operator::Greater, 7),
        [b'+', ..] => ("+", Operator::Add, 9),
        [b'-', ..] => ("-", Operator::Subtract, 9),
        [b'*', ..] => ("*", Operator::Multiply, 10),
        [b'/', ..] => ("/", Operator::Divide, 10),
        [b'%', ..] => ("%", Operator::Remainder, 10),
        _ => return None,
    })
}

fn unary<'a>(input: &mut &'a str, depth: usize) -> Parsed<Expr<'a>> {
    if depth > MAX_DEPTH {
        return Err(EmptyError);
    }
    let operand = match *input.as_bytes().first().ok_or(EmptyError)? {
        sign @ (b'-' | b'+' | b'~' | b'!' | b'&' | b'*') => {
            *input = input[1..].trim_ascii_start();
            return Ok(Expr::Unary(sign, Box::new(unary(input, depth + 1)?)));
        }
        b'(' => match cast(input, depth)? {
            Some(to) => return Ok(Expr::Cast(to, Box::new(unary(input, depth + 1)?))),
            None => parenthesised(input, depth)?,
        },
        b'{' => braces(input, depth)?,
        b'"' => Expr::String(string(input)?),
        b'\'' => Expr::Integer(character(input)?),
        b'0'..=b'9' => Expr::Integer(integer(input)?),
        _ => named(input, depth)?,
    };
    postfix(input, operand, depth)
}

fn postfix<'a>(input: &mut &'a str, mut operand: Expr<'a>, depth: usize) -> Parsed<Expr<'a>> {
    if matches!(operand, Expr::Name("REC")) && skip(input, "->") {
        operand = Expr::Field(identifier(input)?);
    }
    if matches!(operand, Expr::Cast(Type::Named("ktime_t"), _)) {
        skip(input, ".tv64");
    }
    if skip(input, "[") {
        let index = terminated(nested(depth), mark("]")).parse_next(input)?;
        operand = Expr::Index(Box::new([operand, index]));
    }
    Ok(operand)
}

fn braces<'a>(input: &mut &'a str, depth: usize) -> Parsed<Expr<'a>> {
    skip(input, "{");
    // Before 4.10 `ktime_t` was a union of one integer: `((ktime_t) { .tv64 = x }).tv64` is `x`.
    if skip(input, ".tv64") {
        return Ok((mark("="), nested(depth), mark("}")).parse_next(input)?.1);
    }
    list("}", depth).map(Expr::Braces).parse_next(input)
}

fn parenthesised<'a>(input: &mut &'a str, depth: usize) -> Parsed<Expr<'a>> {
    Ok((mark("("), nested(depth), mark(")")).parse_next(input)?.1)
}

fn list<'a>(end: &'static str, depth: usize) -> impl Parser<&'a str, Vec<Expr<'a>>, EmptyError> {
    terminated(separated(0.., nested(depth), mark(",")), (opt(mark(",")), mark(end)))
}

fn named<'a>(input: &mut &'a str, depth: usize) -> Parsed<Expr<'a>> {
    let name = identifier(input)?;
    Ok(if name == "sizeof" {
        Expr::SizeOf(match opt(type_name).parse_next(input)? {
            Some(name) => Type::Named(name),
            None => Type::Of(Box::new(unary(input, depth + 1)?)),
        })
    } else if skip(input, "(") {
        Expr::Call(name, list(")", depth).parse_next(input)?)
    } else {
        Expr::Name(name)
    })
}

/// Words and stars in parentheses.
fn type_name<'a>(input: &mut &'a str) -> Parsed<&'a str> {
    let words = repeat::<_, _, (), _, _>(1.., identifier);
    let stars = repeat::<_, _, (), _, _>(0.., alt((mark("*"), mark("const"))));
    let (_, name, _) = (mark("("), (words, stars).take(), mark(")")).parse_next(input)?;
    Ok(name.trim_end())
}

/// The type of the cast that `input` starts with. If there is none, nothing is consumed.
fn cast<'a>(input: &mut &'a str, depth: usize) -> Parsed<Option<Type<'a>>> {
    let type_of = identifier.verify(|word: &str| matches!(word, "typeof" | "__typeof__"));
    if opt((mark("("), type_of)).parse_next(input)?.is_some() {
        let of = parenthesised(input, depth)?;
        mark(")").parse_next(input)?;
        return Ok(Some(Type::Of(Box::new(of))));
    }
    let mut rest = *input;
    let Ok(name) = type_name(&mut rest) else { return Ok(None) };
    // `(a) - b` subtracts unless `a` is a type, but `(a) b` can only be a cast.
    let starts_operand = |c: char| c.is_ascii_alphanumeric() || "_(~\"'".contains(c);
    let is_type = name.contains(' ') || CType::named(name, 8).is_some();
    Ok((is_type || rest.starts_with(starts_operand)).then(|| {
        *input = rest;
        Type::Named(name)
    }))
}
