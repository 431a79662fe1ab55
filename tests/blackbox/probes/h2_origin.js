// An HTTP/2 server on port 8443 that ends its streams and connections in each of the ways that it may.
const fs = require("fs");
const http2 = require("http2");

const server = http2.createSecureServer({ key: fs.readFileSync("key.pem"), cert: fs.readFileSync("cert.pem") });
server.on("stream", (stream, headers) => {
  const { session } = stream;
  const path = headers[":path"];
  stream.on("error", () => {});
  stream.respond({ ":status": path === "/early" ? 413 : 200 });
  if (path === "/reset") stream.write("123", () => stream.destroy(new Error("cut")));
  else if (path === "/goaway") stream.end("123", () => session.close());
  else stream.end("123");
});
server.listen(8443, () => console.log("ready"));
