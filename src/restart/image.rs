//! Image references: `[registry/]name[:tag][@digest]`.

use super::container::Container;

/// Leaves room for the suffix within a tag's 128 characters.
const MAX_TAG_STEM: usize = 100;

struct Reference<'a> {
    repository: &'a str,
    tag: Option<&'a str>,
    digest: Option<&'a str>,
}

fn parse(image: &str) -> Reference<'_> {
    let (named, digest) = image.split_once('@').map_or((image, None), |(named, digest)| (named, Some(digest)));
    match named.rsplit_once(':') {
        Some((repository, tag)) if !tag.contains('/') => Reference { repository, tag: Some(tag), digest },
        _ => Reference { repository: named, tag: None, digest },
    }
}

/// What a mirror keeps of a repository, under another host and perhaps other folders. A runtime may report either.
fn name(repository: &str) -> &str {
    repository.rsplit('/').next().unwrap_or(repository)
}

/// Whether `image` is what a policy may have made of `asked`, by adding a digest or by moving it to a mirror.
pub fn is_rewrite_of(image: &str, asked: &str) -> bool {
    let (image, asked) = (parse(image), parse(asked));
    // Some policies put the digest in the tag's place.
    let same_tag = match image.tag {
        None if image.digest.is_some() => true,
        tag => tag.unwrap_or("latest") == asked.tag.unwrap_or("latest"),
    };
    name(image.repository).ends_with(name(asked.repository))
        && same_tag
        && asked.digest.is_none_or(|digest| image.digest == Some(digest))
}

/// The digest under which the container's repository has the bytes that run.
pub fn digest_of(container: &Container) -> Result<&str, String> {
    let wanted = parse(&container.image);
    let running = parse(container.image_id.rsplit("://").next().unwrap_or_default());
    let same_repository = name(running.repository) == name(wanted.repository);
    let digest = wanted.digest.or(running.digest.filter(|_| same_repository));
    digest.ok_or_else(|| format!("the node knows no digest of {} in that repository", container.image))
}

pub fn retagged(original: &str, count: u32, digest: &str) -> String {
    let Reference { repository, tag, .. } = parse(original);
    let stem: String = tag.unwrap_or("latest").chars().take(MAX_TAG_STEM).collect();
    format!("{repository}:{stem}-cmset.{count}@{digest}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_policy_adds_a_digest_or_changes_the_host_and_nothing_else() {
        for (image, asked, expected) in [
            ("r.test/cmset:1@sha256:aa", "r.test/cmset:1", true),
            ("r.test/cmset@sha256:aa", "r.test/cmset:1", true),
            ("mirror.test:5000/r.test/cmset:1", "r.test/cmset:1", true),
            ("mirror.test/library/nginx:latest", "nginx", true),
            ("mirror.test/a:1-cmset.3@sha256:aa", "r.test/a:1-cmset.3@sha256:aa", true),
            ("r.test/a:1-cmset.3@sha256:bb", "r.test/a:1-cmset.3@sha256:aa", false),
            ("r.test/a:1@sha256:aa", "r.test/a:1-cmset.3@sha256:aa", false),
            ("r.test/cmset:2", "r.test/cmset:1", false),
            ("r.test/other:1", "r.test/cmset:1", false),
        ] {
            assert_eq!(is_rewrite_of(image, asked), expected, "{image}");
        }
    }

    #[test]
    fn the_new_string_names_the_running_bytes_in_the_same_repository() {
        for (image, image_id, expected) in [
            ("nginx", "docker.io/library/nginx@sha256:aa", Some("nginx:latest-cmset.3@sha256:aa")),
            ("nginx:1.27", "docker-pullable://nginx@sha256:aa", Some("nginx:1.27-cmset.3@sha256:aa")),
            ("r.test:5000/a/b", "r.test:5000/a/b@sha256:aa", Some("r.test:5000/a/b:latest-cmset.3@sha256:aa")),
            ("r.test/a:1@sha256:bb", "r.test/other@sha256:aa", Some("r.test/a:1-cmset.3@sha256:bb")),
            ("r.test/a:1", "r.test/other@sha256:aa", None),
            ("mirror.test/hub/a:1", "r.test/a@sha256:aa", Some("mirror.test/hub/a:1-cmset.3@sha256:aa")),
            ("r.test/a:1", "sha256:aa", None),
        ] {
            let container = Container { image: image.into(), image_id: image_id.into(), ..Container::default() };
            assert_eq!(
                digest_of(&container).ok().map(|digest| retagged(image, 3, digest)).as_deref(),
                expected,
                "{image}"
            );
        }
    }
}
