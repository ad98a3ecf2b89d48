//! The commands of Hive's shell, whose arguments are not SQL.

use sqlparser::tokenizer::Token;

use super::RoutineCommand::{AddFiles, AddJars, DeleteFiles, DeleteJars};
use super::{Command, SessionCommand, Show};
use crate::settings::{self, Quoting};
use crate::sql::{Parser, parse_with};

/// Recognises `SET`, `ADD JAR`, `dfs`, `source`, `!command` and their kin.
pub fn parse_raw(text: &str) -> Option<Command> {
    if let Some(command) = text.strip_prefix('!') {
        return Some(Command::Shell(command.replace("\\;", ";")));
    }
    let (verb, rest) = first_word(text);
    if verb.len() > "delete".len() {
        return None;
    }
    let resources = || {
        let (kind, paths) = first_word(rest);
        match kind.to_lowercase().trim_end_matches('s') {
            "jar" => Some((true, words(paths))),
            "file" => Some((false, words(paths))),
            _ => None,
        }
    };
    match verb.to_lowercase().as_str() {
        "set" => set(rest),
        "reset" => {
            let names = match phrase(rest, "time zone") {
                Some(_) => vec!["timezone".to_owned()],
                None if phrase(rest, "session authorization").is_some() => vec!["role".to_owned()],
                None => words(rest),
            };
            let all = rest.eq_ignore_ascii_case("all");
            let names = names.into_iter().filter(|name| name != "-d" && !all).collect();
            Some(Command::Session(SessionCommand::Reset { names, all }))
        }
        "add" => resources()
            .map(|(is_jar, paths)| if is_jar { AddJars(paths) } else { AddFiles(paths) }.into()),
        "delete" => resources().map(|(is_jar, paths)| {
            if is_jar { DeleteJars(paths) } else { DeleteFiles(paths) }.into()
        }),
        "list" => resources().map(|(is_jar, _)| Command::Show(Show::Resources { is_jar })),
        "dfs" => Some(Command::Dfs(words(rest))),
        "source" => Some(Command::Source(rest.trim_matches(['\'', '"']).to_owned())),
        _ => None,
    }
}

fn set(text: &str) -> Option<Command> {
    if ["transaction", "session characteristics"].iter().any(|words| phrase(text, words).is_some())
    {
        return None;
    }
    let scoped =
        |word| phrase(text, word).filter(|rest| !rest.is_empty() && !rest.starts_with('='));
    let local = scoped("local");
    let text = local.or(scoped("session")).unwrap_or(text);
    let assign = |name: &str, value| {
        Some(Command::Session(SessionCommand::Set {
            name: name.to_owned(),
            value,
            local: local.is_some(),
        }))
    };

    let spelled_out = [
        ("time zone", "timezone"),
        ("names", "client_encoding"),
        ("schema", "search_path"),
        ("role", "role"),
        ("authorization", "role"),
    ];
    let (name, rest) = first_word(text);
    if let Some(value) = phrase(rest, "to").filter(|_| !name.contains('=')) {
        return assign(name.trim_matches('"'), postgres_value(value));
    }
    for (words, name) in spelled_out {
        if let Some(value) =
            phrase(text, words).filter(|value| !value.is_empty() && !value.starts_with('='))
        {
            return assign(
                name,
                postgres_value(value).filter(|value| !value.eq_ignore_ascii_case("local")),
            );
        }
    }
    let Some((name, value)) = text.split_once('=') else {
        let name = (!text.is_empty() && text != "-v").then(|| text.to_owned());
        // Several words are a syntax error, which the parser reports.
        return rest.is_empty().then_some(Command::Show(Show::Assignment(name)));
    };
    let (name, value) = (name.trim(), value.trim());
    // Hive keeps quotes as part of the value.
    let is_postgres = settings::parameter(name).is_some();
    assign(name, if is_postgres { postgres_value(value) } else { Some(value.replace("\\;", ";")) })
}

/// A value or a list of them, without quotes. `DEFAULT` is `None`.
fn postgres_value(text: &str) -> Option<String> {
    let item = |parser: &mut Parser| match parser.peek() {
        Token::Word(_) => parser.word().map(|word| word.written),
        _ => parser.string(),
    };
    let items = parse_with(text, Quoting::Postgres, |parser| parser.list(item));
    (!text.eq_ignore_ascii_case("default"))
        .then(|| items.map_or_else(|_| text.to_owned(), |items| items.join(", ")))
}

fn first_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word, rest.trim())
}

/// What follows `words`, if `text` starts with them.
fn phrase<'a>(text: &'a str, words: &str) -> Option<&'a str> {
    words.split(' ').try_fold(text, |text, expected| {
        let (word, rest) = first_word(text);
        word.eq_ignore_ascii_case(expected).then_some(rest)
    })
}

/// Splits at spaces, except inside quotes.
fn words(mut text: &str) -> Vec<String> {
    let mut words = Vec::new();
    while !text.is_empty() {
        let quoted =
            ['\'', '"'].into_iter().find_map(|quote| text.strip_prefix(quote)?.split_once(quote));
        let (word, rest) = quoted.unwrap_or_else(|| first_word(text));
        words.push(word.to_owned());
        text = rest.trim_start();
    }
    words
}
