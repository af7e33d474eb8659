//! A message as Slack, Teams and a webhook take it. Text of a commit or an app goes only where no markup is read.

use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use sha2::Sha256;

use super::post::Post;
use crate::api::{Message, NotifierType};
use crate::revision::one_line;

pub fn message_post(kind: NotifierType, address: &str, token: Option<&str>, message: &Message) -> Post {
    let body = match kind {
        NotifierType::Slack => slack(message),
        NotifierType::Teams => teams(message),
        _ => json!(message),
    }
    .to_string();
    let mac = token
        .filter(|_| kind == NotifierType::Webhook)
        .and_then(|it| Hmac::<Sha256>::new_from_slice(it.as_bytes()).ok());
    let signature = mac.map(|mac| format!("sha256={}", hex::encode(mac.chain_update(&body).finalize().into_bytes())));
    Post { url: address.to_owned(), headers: signature.map(|it| ("X-Signature", it)).into_iter().collect(), body }
}

/// The lines below the title. Each is short enough for Slack's 3,000 characters, even if all are escaped.
fn lines(message: &Message) -> impl Iterator<Item = String> {
    let commit = match &message.author[..] {
        "" => message.subject.clone(),
        author => format!("{}, by {author}", message.subject),
    };
    let next = format!("Next: {}", message.command);
    [commit, message.message.clone(), next].into_iter().filter(|line| !line.is_empty()).map(|line| one_line(&line, 590))
}

fn when(message: &Message) -> String {
    message.time.strftime("%F %T UTC").to_string()
}

fn slack(message: &Message) -> Value {
    let plain = |text: &str| {
        let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        json!({"type": "plain_text", "text": text, "emoji": false})
    };
    let mut blocks = vec![json!({"type": "header", "text": plain(&one_line(&message.title, 149))})];
    blocks.extend(lines(message).map(|line| json!({"type": "section", "text": plain(&line)})));
    blocks.push(json!({"type": "context", "elements": [plain(&when(message))]}));
    json!({"text": message.title, "mrkdwn": false, "blocks": blocks, "unfurl_links": false, "unfurl_media": false})
}

/// A TextBlock would read Markdown; a TextRun does not.
fn teams(message: &Message) -> Value {
    let block = |text: &str, weight: &str| json!({"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": text, "weight": weight}]});
    let mut body = vec![block(&message.title, "bolder")];
    body.extend(lines(message).chain([when(message)]).map(|line| block(&line, "default")));
    let card = json!({"type": "AdaptiveCard", "version": "1.2", "body": body, "msteams": {"width": "Full"}});
    json!({"type": "message", "attachments": [{"contentType": "application/vnd.microsoft.card.adaptive", "content": card}]})
}
