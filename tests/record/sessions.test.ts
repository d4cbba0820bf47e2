import { expect, test } from "vitest";
import { LineMaker } from "../../lib/record/line.js";
import { openai } from "../../lib/server/kinds/openai.js";
import { SESSION_FORMATS } from "../../lib/workload/session-formats.js";
import { readSessionsFile } from "../../lib/workload/sessions-file.js";
import { prose } from "../helpers/recording.js";
import { jsonl, writeFile } from "../helpers/results.js";

const [system, user, assistant] = ["system", "user", "assistant"].map((role) => (content) => ({
  role,
  content,
}));
const calling = (...inputs) => ({
  role: "assistant",
  tool_calls: inputs.map((input, id) => ({
    id: `c${id}`,
    function: { name: "go", arguments: JSON.stringify(input) },
  })),
});
const result = (content, id = 0) => ({ role: "tool", tool_call_id: `c${id}`, content });
const SYSTEM = system(prose(400, 1));

/** Each request is its send time, its messages and its reply, and takes one second. */
function linesOf(requests) {
  const maker = new LineMaker(openai, 0, false);
  return requests.map(([tSend, messages, message, { tokens, ...more } = {}]) => {
    const usage = {
      prompt_tokens: tokens ?? Math.round(JSON.stringify(messages).length / 4),
      completion_tokens: 5,
    };
    const side = (body) => ({ pieces: [Buffer.from(JSON.stringify(body))], times: [tSend + 1] });
    const [request, reply] = [
      side({ messages, ...more }),
      side({ choices: [{ message, finish_reason: "stop" }], usage }),
    ];
    return maker.lineOf({ path: "/v1/chat/completions", status: 200, tSend, tEnd: tSend + 1, request, reply })
      .line;
  });
}

const read = async (lines) => [
  ...(await readSessionsFile(writeFile(jsonl(lines), "mine.jsonl"), SESSION_FORMATS, () => {})).sessions,
];
const sessionsOf = (requests) => read(linesOf(requests));
const shapeOf = async (requests) =>
  (await sessionsOf(requests)).map(({ turns }) => turns.map(({ after }) => after));
const CHAIN = [[], [0], [1]];

/** Three turns, two seconds apart. */
function conversation(start, name, opening = () => [SYSTEM], ask = (turn) => `${name} asks ${turn}`) {
  const history = [];
  return [0, 1, 2].map((turn) => {
    history.push(user(ask(turn)), assistant(`${name} hears ${turn}`));
    return [start + 2 * turn, [...opening(turn), ...history.slice(0, -1)], history.at(-1)];
  });
}

test.for([
  ["a system prompt", () => [SYSTEM]],
  ["a system prompt with a time stamp", (turn) => [system(`At ${turn}. ${SYSTEM.content}`)]],
  ["a first message", () => [SYSTEM, user("The project's rules")]],
  ["a greeting", () => [SYSTEM, assistant("How can I help?")]],
  ["examples", () => [user("2+2"), assistant("4")]],
])("conversations that share %s stay apart, side by side or in a row", async ([, opening]) => {
  const requests = [0, 0.5, 10].flatMap((start) => conversation(start, start, opening));
  const title = [20, [user("Name this chat")], assistant("A chat")];
  expect(await shapeOf([...requests, title])).toEqual([CHAIN, CHAIN, CHAIN, [[]]]);
});

test("so do two that say the same, and two that differ only in their replies", async () => {
  expect(
    await shapeOf([0, 10].flatMap((start) => conversation(start, "one", () => [user("The rules")]))),
  ).toEqual([CHAIN, CHAIN]);
  const goOn = [0, 0.5].flatMap((start) => conversation(start, start, undefined, () => "Go on"));
  expect(await shapeOf(goOn)).toEqual([CHAIN, CHAIN]);
});

test("requests that share only their examples are sessions of one", async () => {
  const ask = (at) => [2 * at, [user("2+2"), assistant("4"), user(`${at}+3`)], assistant(`${at + 3}`)];
  expect(await shapeOf([0, 1, 2].map(ask))).toEqual([[[]], [[]], [[]]]);
});

test("sub-agents run side by side in the session whose call gave them their task, which waits for them", async () => {
  const tasks = ["Read the log", prose(100, 2)];
  const call = calling(...tasks.map((task) => ({ task, kind: "reader" })));
  const start = [SYSTEM, user("Mend it")];
  const openings = [user(tasks[0]), user(`A reminder.\n${tasks[1]}`)];
  const delegated = openings.flatMap((opening, at) => [
    [2 + at / 2, [system("Explore"), opening], calling({ at })],
    [3.5 + 2 * at, [system("Explore"), opening, calling({ at }), result("text")], assistant(`Found ${at}`)],
  ]);
  const [session, ...others] = await sessionsOf([
    [0, start, call],
    ...delegated,
    [7, [...start, call, result("Found 0"), result("Found 1", 1)], assistant("Done")],
  ]);
  expect(others).toEqual([]);
  expect(session.turns.map(({ after, pauseS, isDelegated }) => [after, pauseS, !!isDelegated])).toEqual([
    [[], 0, false],
    [[0], 1, true],
    [[0], 1.5, true],
    [[1], 0.5, true],
    [[2], 2, true],
    [[0, 3, 4], 0.5, false],
  ]);
});

test("a compacted prompt stays in its session, and shares only the system prompt", async () => {
  const turns = conversation(0, "one", undefined, (turn) => prose(300, turn + 5));
  const [, history, reply] = turns.at(-1);
  const [{ turns: found }, ...others] = await sessionsOf([
    ...turns,
    [6, [...history, reply, user("Sum it up")], assistant("The summary")],
    [8, [SYSTEM, user("So far:"), assistant("The summary"), user("Go on")], assistant("Yes")],
  ]);
  expect([others, found.map(({ after }) => after)]).toEqual([[], [...CHAIN, [2], [3]]]);
  expect(found.at(-1).shared / (JSON.stringify(SYSTEM).length / 4)).toBeCloseTo(1, 1);
});

test("two recordings may be joined, and a line that was edited is named", async () => {
  const [first, second] = ["one", "two"].map((name) => linesOf(conversation(0, name)));
  expect(await read([...first, ...second])).toHaveLength(2);
  await expect(read([first[0], { ...first[1], t_end: "soon" }])).rejects.toThrow(/mine.jsonl:2: "t_end"/);
});

test("a turn for another model has nothing that recurs, and one whose history the server holds is left out", async () => {
  const [first, second, third] = conversation(0, "one");
  const [{ turns }] = await sessionsOf([
    first,
    [...second, { model: "other" }],
    [...third, { previous_response_id: "r" }],
  ]);
  expect(turns.map(({ after, shared, recurrence }) => [after, shared, recurrence])).toEqual([
    [[], 0, undefined],
    [[0], 0, undefined],
  ]);
});

test.for([
  [900, { isInReply: true, message: 2, prefix: expect.closeTo(800, -2) }],
  [1700, { changed: 0, prefix: 1600 }],
])(
  "reasoning that is sent back is dropped by the template if the count falls: %i after 1,600",
  async ([tokens, recurrence]) => {
    const call = { ...calling({}), reasoning_content: prose(400, 3) };
    const loop = [SYSTEM, user("Mend it"), call, result("text")];
    const [{ turns }] = await sessionsOf([
      [0, loop, assistant("Done"), { tokens: 1600 }],
      [2, [...loop, assistant("Done"), user("Thanks")], assistant("Yes"), { tokens }],
    ]);
    expect(turns[1].recurrence).toMatchObject(recurrence);
  },
);

test("reasoning that is sent back changes no earlier block when the first call comes", async () => {
  const start = [
    SYSTEM,
    user("Hello"),
    { ...assistant("Hi"), reasoning_content: "A greeting" },
    user("Mend it"),
  ];
  const [{ turns }] = await sessionsOf([
    [0, start, calling({})],
    [2, [...start, calling({}), result("text")], assistant("Done")],
  ]);
  expect(turns[1].shared).toBe(turns[0].tokens);
});
