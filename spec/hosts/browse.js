// node browse.js FOLDER: opens FOLDER/page.js in headless Chromium, and prints its first line.
const { spawn } = require("child_process");
const fs = require("fs");
const http = require("http");
const path = require("path");

const folder = process.argv[2];
const TYPES = { ".js": "text/javascript", ".wasm": "application/wasm" };
const PAGE = `<script>
  const say = (text) => fetch("/say", { method: "POST", body: String(text) });
  var Module = { print: say, onAbort: say };
  onerror = say;
</script><script src="page.js"></script>`;
let browser;

const server = http.createServer((request, response) => {
  const file = path.join(folder, path.basename(request.url));
  response.setHeader("Cross-Origin-Opener-Policy", "same-origin");
  response.setHeader("Cross-Origin-Embedder-Policy", "require-corp");
  response.setHeader("Content-Type", TYPES[path.extname(file)] || "text/html");
  if (request.url === "/say") {
    request.on("end", () => browser.kill()).pipe(process.stdout);
  } else {
    response.end(TYPES[path.extname(file)] ? fs.readFileSync(file) : PAGE);
  }
});

server.listen(0, "127.0.0.1", () => {
  browser = spawn("chromium", [
    "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
    "--disable-background-networking", "--disable-component-update", "--remote-debugging-pipe",
    `--user-data-dir=${path.join(folder, "profile")}`,
    ...(process.getuid() === 0 ? ["--no-sandbox"] : []),
    `http://127.0.0.1:${server.address().port}/`,
  ], { stdio: ["ignore", "ignore", "ignore", "pipe", "pipe"], timeout: 120000 });
  browser.on("exit", () => process.exit());
});
