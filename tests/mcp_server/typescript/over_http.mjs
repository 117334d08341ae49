// Drives a server over HTTP with the TypeScript SDK's client, and prints what it saw as JSON.
// usage: TOKEN=… SOURCE=… node over_http.mjs v1|v2 URL
const [generation, url] = process.argv.slice(2);
const modules = {
  v1: ["client/index", "client/streamableHttp", "types"].map(
    (name) => `@modelcontextprotocol/sdk/${name}.js`,
  ),
  v2: ["@modelcontextprotocol/client"],
}[generation];
const sdk = Object.assign({}, ...(await Promise.all(modules.map((name) => import(name)))));

setTimeout(() => process.exit(2), 100_000).unref();

let announce;
const announced = new Promise((resolve) => (announce = resolve));
const onChanged = (error, tools) => {
  if (tools?.some((tool) => tool.name === "extra__version")) announce(true);
};
const client = new sdk.Client(
  { name: "check", version: "1" },
  {
    capabilities: { elicitation: { form: {} } },
    listChanged: { tools: { onChanged, debounceMs: 0 } },
    versionNegotiation: { mode: { pin: "2026-07-28" }, probe: { timeoutMs: 50_000 } },
  },
);
client.setRequestHandler(
  generation === "v1" ? sdk.ElicitRequestSchema : "elicitation/create",
  ({ params }) => ({ action: "accept", content: { [params.message]: generation } }),
);
const requestInit = { headers: { authorization: `Bearer ${process.env.TOKEN}` } };
const transport = new sdk.StreamableHTTPClientTransport(new URL(url), { requestInit });
await client.connect(transport);

const call = (name, values = {}) => client.callTool({ name, arguments: values });
await call("list_tools"); // waits for the packages to start
await client.listTools(); // from now on, the client holds each result to its output schema
const params = { message: "Who?", requestedSchema: { type: "object", properties: {} } };
const asked = await call("raw__ask", { request: { method: "elicitation/create", params } });
const seen = {
  revision: client.getNegotiatedProtocolVersion?.() ?? null,
  point: (await call("kit__point", { x: 3 })).structuredContent,
  elicited: JSON.parse(asked.content[0].text).content,
};

const source = process.env.SOURCE;
const { digest } = (await call("define_package", { package: "extra", source })).structuredContent;
await call("promote_package", { package: "extra", digest });
seen.announced = await announced;
await transport.terminateSession();
await client.close();
console.log(JSON.stringify(seen));
