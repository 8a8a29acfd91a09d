// The real AG-UI client, for one thread. Each line of input is a run, and gets a line with what the client made of it.
import {createInterface} from "node:readline";
import {HttpAgent} from "@ag-ui/client";

const [url, threadId, headers] = process.argv.slice(2);
const agent = new HttpAgent({url, threadId, headers: JSON.parse(headers)});
let warnings;
console.warn = (...words) => warnings.push(words.join(" "));

for await (const line of createInterface({input: process.stdin})) {
  const {say, messages, ...parameters} = JSON.parse(line), events = [];
  let error = null;
  warnings = [];
  if (messages) agent.setMessages(messages);
  if (say) agent.addMessage({id: crypto.randomUUID(), role: "user", content: say});
  await agent.runAgent(parameters, {onEvent: ({event}) => void events.push(event)}).catch((thrown) => {
    error = thrown.message;
  });
  console.log(JSON.stringify({events, error, warnings, messages: agent.messages, interrupts: agent.pendingInterrupts}));
}
