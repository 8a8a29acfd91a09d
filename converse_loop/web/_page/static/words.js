// What the page calls the states of a call and of an answer.

/** For each outcome: its words, and whether that is good, bad, open or neither. */
export const OUTCOMES = {
  running: ["Working…", "open"],
  pending: ["Waiting for approval", "open"],
  unstarted: ["Not run yet", "open"],
  deferred: ["Waiting for its result", "open"],
  ok: ["Done", "good"],
  repeated: ["Done before", "good"],
  error: ["Failed", "bad"],
  invalid: ["Not run: its details were not valid", "bad"],
  refused: ["Not allowed", "bad"],
  denied: ["Denied", "bad"],
  withdrawn: ["Withdrawn before anyone decided", "neutral"],
  unknown: ["Outcome unknown: check whether it happened", "bad"],
  not_run: ["Not run", "neutral"],
};

const AT_LIMIT = ["The answer reached a limit before it was finished.", "Continue"];
const CUT_OFF = ["The answer was interrupted.", "Continue"];
const BLOCKED = ["The answer was blocked by a content filter."];

/** Why an answer is not finished, and the label of the button that resumes it, if resuming can help. */
export const unfinished = (reason) => ({
  stopped: ["Stopped."],
  error: ["The answer failed.", "Try again"],
  interrupted: CUT_OFF,
  deadline: CUT_OFF,
  max_tokens: ["The answer reached its greatest length."],
  max_turns: AT_LIMIT,
  max_tool_calls: AT_LIMIT,
  token_budget: AT_LIMIT,
  cost_budget: AT_LIMIT,
  context_overflow: ["This message is too long for the model."],
  guardrail_intervened: BLOCKED,
  content_filtered: BLOCKED,
})[reason] ?? ["The model gave no complete answer."];

export const inSentence = (failure) => failure.isRefusal ? "You are signed out, or may not do this." : failure.message;

export function when(time) {
  const date = new Date(time), isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString([], isToday ? {timeStyle: "short"} : {dateStyle: "medium", timeStyle: "short"});
}
