// trace-processor.cjs FOLDER: runs the WebAssembly build of Perfetto's trace processor that is in
// FOLDER. Standard input has its requests and standard output gets its replies, each a
// TraceProcessorRpcStream. The engine expects to be a browser's worker, so this poses as one.
const fs = require("fs");
const path = require("path");

const read = (name) => fs.readFileSync(path.join(process.argv[2], path.basename(name)));
Object.assign(globalThis, {
  self: globalThis,
  location: { href: "" },
  WorkerGlobalScope: class {},
  importScripts() {},
  XMLHttpRequest: class {
    open(_method, name) {
      this.response = new Uint8Array(read(name)).buffer;
    }
    send() {}
  },
});
console.log = console.warn;
new Function("process", "require", read("engine_bundle.js").toString())();

const port = { postMessage: (reply) => process.stdout.write(reply) };
self.onmessage({ data: port });
setTimeout(() => port.onmessage({ data: new Uint8Array(fs.readFileSync(0)) }));
