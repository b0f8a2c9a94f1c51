//! Large configurations work like small ones, up to their stated limits, and what a reload removes is forgotten.

use crate::support::*;

fn each(count: usize, entry: impl Fn(usize) -> String) -> String {
    (0..count).map(entry).collect()
}

async fn check(config: &str) -> (i32, String) {
    Setup::bare().file("retryd.toml", config).run(&["check"]).await
}

#[tokio::test]
async fn a_configuration_beyond_a_limit_is_refused_with_that_limit() {
    let upstream = |n| format!("[upstreams.u{n}]\nurl = 'http://127.0.0.1:9'\npreset = 'openai'\n");
    let routes = |count| each(count, |n| format!("[[upstreams.u0.routes]]\npath = '/r{n}'\n"));
    let keys = each(64, |n| format!("[[upstreams.u0.keys]]\nname = 'k{n}'\nheaders.x-key = '{n}'\n"));
    for (config, problem) in [
        (each(10_001, upstream), "upstreams.u10000: there are 10001 upstreams, and the limit is 10000"),
        (
            upstream(0) + &each(10_001, |n| format!("[callers.c{n}]\ntoken = '{n}'\n")),
            "there are 10001 callers, and the limit is 10000",
        ),
        (upstream(0) + &routes(1001), "upstreams.u0: it has 1001 routes, and the limit is 1000"),
        (
            upstream(0) + &routes(1000) + &keys,
            "its 1001 routes with the default one × 6 of its preset × 64 keys bring the configuration to 384384, \
             which is over 200000 routes",
        ),
    ] {
        let (code, output) = check(&config).await;

        assert_eq!(code, 1, "{output}");
        assert_contains(&output, problem);
    }
}

#[tokio::test]
async fn the_longest_chain_of_fallbacks_with_presets_loads_and_lends_its_last_key() {
    let link = |n| {
        format!(
            "[upstreams.u{n}]\nurl = 'http://127.0.0.1:9'\npreset = 'openai'\nfallback = ['u{}']\n",
            n + 1
        )
    };
    let chain =
        format!("listen = '0.0.0.0:7380'\n{}[upstreams.u15]\nurl = 'http://127.0.0.1:9'\n", each(15, link));

    assert_eq!(check(&chain).await.0, 0);
    let (_, output) = check(&format!("{chain}headers.Authorization = 'Bearer key'")).await;
    assert_contains(&output, "upstreams.u0: anyone who reaches 0.0.0.0:7380 could use its credentials");
}

#[tokio::test]
async fn the_first_route_that_matches_wins_whatever_its_pattern_begins_with() {
    let mock = Mock::script([status(200)]);
    let patterns = ["/a/b/c", "**/z", "/a/b/*", "/a*/q", "/{a,d}/e", "/a/**", "/f/g/**", "/f/", "/**"];
    let routes = each(patterns.len(), |n| format!("{{ name = 'r{n}', path = '{}' }},", patterns[n]));
    let proxy = Proxy::to(&mock.url, &format!("routes = [{routes}]")).await;

    for (path, route, count) in [
        ("/a/b/c", 0, 1),
        ("/a/b/z", 1, 1),
        ("/a/b/cc", 2, 1),
        ("/a/q", 3, 1),
        ("/ab/q", 3, 2),
        ("/d/e", 4, 1),
        ("/a/b/c/", 5, 1),
        ("/a/", 5, 2),
        ("/f/g/h/i?x=/z", 6, 1),
        ("/f/", 7, 1),
        ("/f/gg/h", 8, 1),
        ("/a", 8, 2),
    ] {
        proxy.get(&format!("/up{path}")).await;
        proxy.expect_metric(&format!("retryd_requests_total route=r{route}"), count).await;
    }
}

#[tokio::test]
async fn upstreams_with_one_preset_keep_their_own_settings() {
    let mock = Mock::script([status(500)]);
    let upstream = |n| {
        let retry = format!("retry = {{ base = '1ms', max_attempts = {} }}", n % 2 + 1);
        format!(
            "upstreams.u{n} = {{ url = '{}', preset = 'openai', circuit.enabled = false, {retry} }}\n",
            mock.url
        )
    };
    let proxy = Setup::new(&each(4, upstream)).start().await;

    for (name, attempts) in [("u0", 1), ("u1", 2), ("u2", 1), ("u3", 2)] {
        assert_eq!(proxy.post(&format!("/{name}/v1/embeddings")).body("{}").await.summary().2, attempts);
    }
}

#[tokio::test]
async fn a_removed_upstream_leaves_the_metrics_and_passes_nothing_on() {
    let mock = Mock::script([status(200)]);
    let passing = format!("upstreams.name0 = {{ url = '{}', limits.rate = '1/h' }}", mock.url);
    let proxy = Setup::queueing(&mock.url, "").config(&passing).start().await;
    proxy.get("/up/").await;

    for round in 0..4 {
        assert_eq!(proxy.get(&format!("/name{round}/")).await.status, 200);
        assert_eq!(proxy.get(&format!("/name{round}/")).await.status, 429);
        proxy.reload_with(&format!("name{round}"), &format!("name{}", round + 1)).await;
    }

    eventually("the first two names to go", async || {
        let answer = proxy.admin("GET", "/metrics").await;
        !answer.text().contains("name0") && !answer.text().contains("name1")
    })
    .await;
    assert_eq!(proxy.metric("retryd_requests_total upstream=up outcome=success").await, 1.0);
}

#[tokio::test]
async fn a_wait_outlasts_its_upstreams_removal_from_a_shared_host() {
    let mock = Mock::script([status(429).header("retry-after", "600"), status(200)]);
    let proxy =
        Setup::to(&mock.url, "").config(&format!("upstreams.name0.url = '{}'", mock.url)).start().await;
    assert_eq!(proxy.get("/name0/").await.status, 429);

    for (from, to) in [("name0", "name1"), ("name1", "name2"), ("name2", "name3"), ("name3", "name0")] {
        proxy.reload_with(from, to).await;
    }

    assert_eq!((proxy.get("/name0/").await.status, mock.hits()), (429, 1));
}

async fn search_all(proxy: &Proxy, text: &str, limit: usize) -> Vec<serde_json::Value> {
    let (mut found, mut cursor) = (Vec::new(), Some(String::new()));
    while let Some(from) = cursor {
        let page = proxy.api("GET", &format!("/deliveries?q={text}&limit={limit}{from}")).await;
        let ids = column(&page["items"], "id").as_array().unwrap().clone();
        assert!(ids.len() <= limit);
        found.extend(ids);
        cursor = page["next"].as_str().map(|next| format!("&cursor={next}"));
    }
    found
}

#[tokio::test]
async fn a_search_pages_in_order_though_its_threads_stop_at_different_places() {
    let proxy = Proxy::queueing("http://127.0.0.1:9", "").await;
    proxy.api("POST", "/upstreams/up/pause").await;
    // More deliveries and bytes than one page looks through, with bodies too large to be fetched with the others.
    let callers = (0..24).map(async |caller| {
        let mut wanted = Vec::new();
        for number in (caller..2400).step_by(24) {
            let (is_wanted, size) = (number % 41 == 0, if number % 7 == 0 { 60_000 } else { 10 });
            let body = format!("{:>size$}", if is_wanted { "wanted" } else { "other" });
            let id = proxy.enqueue("/up/a").body(body).await.id();
            wanted.extend(is_wanted.then_some(id));
        }
        wanted
    });
    let mut wanted = futures_util::future::join_all(callers).await.concat();
    wanted.sort_by(|one, other| other.cmp(one));

    for limit in [1, 2, 7, 24, 30, 59, 60, 100] {
        assert_eq!(search_all(&proxy, "wanted", limit).await, wanted, "{limit} to a page");
    }
}

#[tokio::test]
async fn a_search_gives_exact_names_first_and_each_delivery_once() {
    let proxy = Proxy::queueing("http://127.0.0.1:9", "").await;
    proxy.api("POST", "/upstreams/up/pause").await;
    let mut ids = Vec::new();
    for headers in [
        &[("retryd-key", "may"), ("retryd-batch", "may")][..],
        &[("retryd-order", "may")],
        &[("retryd-batch", "may")],
        &[("retryd-key", "mayor")],
        &[("retryd-key", "june")],
    ] {
        let request =
            headers.iter().fold(proxy.enqueue("/up/a"), |own, (name, value)| own.header(name, value));
        ids.push(request.await.id());
    }

    for (text, limit, expected) in
        [("may", 1, &ids[..4]), ("may", 3, &ids[..4]), ("may", 50, &ids[..4]), (&ids[1], 1, &ids[1..2])]
    {
        assert_eq!(search_all(&proxy, text, limit).await, expected, "{text}, {limit} to a page");
    }
    assert_eq!(proxy.api("GET", "/deliveries?q=may&status=delivered").await["items"][0].as_object(), None);
}
