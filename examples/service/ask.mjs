// Asks an agent over Fleet's HTTP API, and prints its answer as it is written. Needs Node 18 or later.
//   FLEET_API_TOKEN=... node ask.mjs http://127.0.0.1:8700 support "Where is order 17?"
const [server, agent, prompt] = process.argv.slice(2);

async function call(path, { headers, ...options } = {}) {
  const authorization = `Bearer ${process.env.FLEET_API_TOKEN}`;
  const response = await fetch(new URL(path, server), { ...options, headers: { authorization, ...headers } });
  if (!response.ok) throw new Error((await response.json()).error.message);
  return response;
}

// A stream ends early when a server stops, and goes on from the last event's cursor.
async function* events(id) {
  for (let cursor = ""; ; await new Promise((resolve) => setTimeout(resolve, 1000))) {
    try {
      const { body } = await call(`/v1/jobs/${id}/events`, { headers: { "last-event-id": cursor } });
      let rest = "";
      for await (const chunk of body.pipeThrough(new TextDecoderStream())) {
        const lines = (rest + chunk).split("\n");
        rest = lines.pop();
        for (const line of lines.filter((each) => each.startsWith("data: "))) {
          const event = JSON.parse(line.slice(6));
          if (event.error) throw new Error(event.error.message);
          cursor = event.cursor;
          yield event;
        }
      }
    } catch (error) {
      if (!(error instanceof TypeError)) throw error; // fetch's word for a lost connection
    }
  }
}

const { id } = await (await call("/v1/jobs", { method: "POST", body: JSON.stringify({ agent, prompt }) })).json();
for await (const { kind, run_id, data } of events(id)) {
  if (kind === "text" && run_id === id) process.stdout.write(data.text);
  if (kind === "text_reset" && run_id === id) process.stdout.write("\n(starting again)\n");
  if (kind === "approval_asked") console.error(`\nWaiting for the approval ${data.approval_id}.`);
  if (kind === "job_ended" || kind === "job_paused") {
    console.log(`\n[${data.status ?? data.message}]`);
    process.exitCode = data.status === "done" ? 0 : 1;
    break;
  }
}
