//! The page of `view`, in headless Chromium. `SKIPSTONE_SCREENSHOTS` names a directory for an image
//! of each state.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::shell::Shell;
use crate::view::{Server, client, post};

const ENTER: char = '\u{E007}';
const RIGHT: char = '\u{E014}';

/// One window, driven by the WebDriver protocol.
struct Browser {
    address: String,
    _driver: Server,
}

impl Browser {
    fn open(page: &str) -> Self {
        let driver = Server::start(Command::new("chromedriver").arg("--port=0"), |line| {
            let (_, port) = line.split_once("successfully on port ")?;
            Some(format!("http://127.0.0.1:{}", port.trim_end_matches('.')))
        });
        // The browser can look up no name, so it reaches nothing but the page.
        let mut args =
            vec!["--headless", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
        args.extend([
            "--hide-scrollbars",
            "--no-proxy-server",
            "--disable-dev-shm-usage",
            "--window-size=1400,1000",
        ]);
        // Chromium does not start as root with its sandbox.
        let is_root = Command::new("id").arg("-u").output().is_ok_and(|id| id.stdout == b"0\n");
        args.extend(is_root.then_some("--no-sandbox"));
        let capabilities = json!({ "capabilities": { "alwaysMatch": { "goog:chromeOptions": { "args": args } } } });
        let window = post(&format!("{}/session", driver.address), &capabilities);
        let id = window["value"]["sessionId"].as_str().unwrap_or_else(|| panic!("{window}"));
        let browser = Self { address: format!("{}/session/{id}", driver.address), _driver: driver };
        browser.act("url", json!({ "url": page }));
        browser
    }

    fn call(&self, path: &str, body: Value) -> Value {
        let value = post(&format!("{}/{path}", self.address), &body)["value"].take();
        assert!(value.get("error").is_none(), "{path} {body}: {value}");
        value
    }

    fn evaluate(&self, expression: &str) -> Value {
        self.call("execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    /// Also waits until the page has its answer.
    fn act(&self, path: &str, body: Value) {
        self.call(path, body);
        let start = Instant::now();
        while self.evaluate("document.body.ariaBusy") != "false" {
            assert!(start.elapsed() < Duration::from_secs(60), "the page stays busy");
        }
    }

    fn element(&self, selector: &str) -> String {
        let found = self.call("element", json!({ "using": "css selector", "value": selector }));
        format!("element/{}", found.as_object().unwrap().values().next().unwrap().as_str().unwrap())
    }

    fn click(&self, selector: &str) {
        self.act(&format!("{}/click", self.element(selector)), json!({}));
    }

    fn press(&self, selector: &str, keys: impl ToString) {
        self.act(&format!("{}/value", self.element(selector)), json!({ "text": keys.to_string() }));
    }

    fn enter(&self, selector: &str, text: &str) {
        self.call(&format!("{}/clear", self.element(selector)), json!({}));
        self.press(selector, format!("{text}{ENTER}"));
    }

    fn count(&self, selector: &str) -> u64 {
        self.evaluate(&format!("document.querySelectorAll('{selector}').length")).as_u64().unwrap()
    }

    fn assert_text_contains(&self, selector: &str, text: &str) {
        let shown = self.evaluate(&format!("document.querySelector('{selector}').innerText"));
        assert!(shown.as_str().unwrap().contains(text), "{selector} shows {shown}, not {text}");
    }

    fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.call("goog/cdp/execute", json!({ "cmd": command, "params": parameters }))
    }

    fn screenshot(&self, name: &str) {
        let Some(directory) = env::var_os("SKIPSTONE_SCREENSHOTS") else { return };
        self.evaluate("document.getAnimations().forEach((animation) => animation.finish())");
        let image =
            self.devtools("Page.captureScreenshot", json!({ "captureBeyondViewport": true }));
        let image = BASE64_STANDARD.decode(image["data"].as_str().unwrap()).unwrap();
        fs::write(Path::new(&directory).join(format!("{name}.png")), image).unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        drop(client().delete(&self.address).call());
    }
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn playground_works_in_chromium() {
    let key = "m<script>x=1</script>";
    let view = Server::view(&Shell::new(), &[]);
    let page = Browser::open(&view.address);
    page.screenshot("1-start");

    ["apple", "pear", "mango"].iter().for_each(|word| page.enter("#word", word));
    page.click("#fool-word");
    page.assert_text_contains("#word-verdict", "A false positive");
    page.press("#new-value", "<b>bold</b>");
    page.enter("#new-key", key);
    page.assert_text_contains("#memtable", key);
    page.screenshot("2-insert");

    page.click("#textbook summary");
    let tables = page.count(".table");
    page.click("#flush");
    assert_eq!((page.count(".table"), page.count("#changes .built .bits")), (tables + 1, 1));
    page.click(".table.new");
    page.assert_text_contains("#inside", key);
    page.screenshot("3-flush");

    page.enter("#key", key);
    assert_eq!(page.count("#steps li"), 1);
    page.press("#next", ENTER);
    assert!(page.count("#steps .lit") > 0);
    page.click("#finish");
    page.assert_text_contains("#outcome", "Found `<b>bold</b>`: 1 block read");
    assert_eq!(page.count("script"), 1);
    assert_eq!(page.evaluate("typeof x"), "undefined");
    page.screenshot("4-lookup");

    page.click("#fool");
    page.click("#finish");
    page.assert_text_contains("#steps", "not here, so a false positive");
    page.assert_text_contains("#outcome", "Not found");
    page.assert_text_contains(
        "#counters > :last-child dd",
        &page.count("#steps .wasted").to_string(),
    );
    assert_eq!(page.count("#steps .stop"), page.count("#steps .ruled_out"));
    page.screenshot("5-false-positive");

    page.click("#step");
    page.assert_text_contains("#message", "compacted L0 into L1");
    assert!(page.count("#changes .gone .bits") > 1 && page.count("#changes .built .bits") > 0);
    page.press(".table", RIGHT);
    assert_eq!(page.evaluate("document.activeElement.matches('.table + .table')"), true);
    page.screenshot("6-compaction");

    ["2", "5", "10"].iter().for_each(|bits| page.enter("#bits", bits));
    assert_eq!(page.count(".trial"), 3);
    page.click("#add");
    page.enter("#key", "mango");
    page.click("#finish");
    let dark = json!({ "features": [{ "name": "prefers-color-scheme", "value": "dark" }] });
    page.devtools("Emulation.setEmulatedMedia", dark);
    page.screenshot("7-dark");

    let phone = json!({ "width": 380, "height": 800, "deviceScaleFactor": 1, "mobile": false });
    page.devtools("Emulation.setDeviceMetricsOverride", phone);
    assert_eq!(page.evaluate("document.documentElement.scrollWidth <= innerWidth"), true);
    page.screenshot("8-narrow");
}
