import type { ReadLine } from "../read/check-stream.js";
import { type ArmRef, keyOfArm, type MeasuredCell } from "../read/run.js";
import { outputDigest, shortHash } from "../read/stream-table.js";
import { countOf, ensure, groupBy } from "../util/collections.js";
import { tallyHashes } from "../util/distribution.js";

export interface ArmAgreement extends ArmRef {
  /** Prompts that the arm answered more than once, and those of them that always drew the same text. */
  repeated_prompts: number;
  stable_prompts: number;
  agrees_with_itself: boolean | null;
  /** Arms with one number gave the same text to every prompt that they share. null if the arm varies. */
  group: number | null;
}

/**
 * Whether the same prompt drew the same text: from the probes, and from measured streams that share a prompt.
 * Batching and caches can change a text too, so a mismatch proves no cause.
 */
export interface Outputs {
  probes: ArmAgreement[];
  measured: ArmAgreement[];
}

/** An arm's answers by prompt. `text` is NaN once two of them differ. */
export interface Answers extends ArmRef {
  byPrompt: Map<number, { count: number; text: number }>;
}

// An answer is only comparable with one that had the same room.
const promptKey = (hash: number, maxTokens: number | null | undefined): number => hash - (maxTokens ?? 0);

function record({ byPrompt }: Answers, prompt: number, text: number): void {
  const answer = ensure(byPrompt, prompt, () => ({ count: 0, text }));
  answer.count++;
  if (answer.text !== text) answer.text = Number.NaN;
}

export function probeAnswers(probes: ReadLine[]): Answers[] {
  const answered = probes.filter((line) => line.ok && outputDigest(line) && line.prompt_sha256);
  return groupBy(answered, keyOfArm).map((lines) => {
    const answers = { run_id: lines[0].run_id ?? null, arm: lines[0].arm, byPrompt: new Map() };
    for (const line of lines) {
      const prompt = promptKey(shortHash(line.prompt_sha256 as string), line.max_tokens);
      record(answers, prompt, shortHash(outputDigest(line) as string));
    }
    return answers;
  });
}

export function measuredAnswers(cells: MeasuredCell[]): Answers[] {
  if (!cells[0]) return [];
  const { promptHash, textHash } = cells[0].table;
  const shared = tallyHashes(
    cells.map(({ rows }) => rows),
    promptHash.read,
  ).repeated;
  if (shared.size === 0) return [];
  const all = groupBy(cells, keyOfArm).map((group) => {
    const answers = { run_id: group[0].run_id, arm: group[0].arm, byPrompt: new Map() };
    for (const { okRows, table } of group) {
      for (const row of okRows) {
        const [prompt, text] = [promptHash.at(row), textHash.at(row)];
        if (shared.has(prompt) && !Number.isNaN(text))
          record(answers, promptKey(prompt, table.numbers.max_tokens.at(row) || 0), text);
      }
    }
    return answers;
  });
  return all.filter(({ byPrompt }) => byPrompt.size > 0);
}

const varies = ({ byPrompt }: Answers): boolean =>
  [...byPrompt.values()].some(({ text }) => Number.isNaN(text));

/** Null when the arms share no prompt, or when one of them varies by itself, so that a difference proves nothing. */
export function sameOutput(a: Answers, b: Answers): boolean | null {
  const shared = [...a.byPrompt].filter(([prompt]) => b.byPrompt.has(prompt));
  if (shared.length === 0 || varies(a) || varies(b)) return null;
  return shared.every(([prompt, { text }]) => b.byPrompt.get(prompt)?.text === text);
}

export function agreementOf(arms: Answers[]): ArmAgreement[] {
  const groups: Answers[][] = [];
  function groupOf(arm: Answers): number {
    const index = groups.findIndex((group) => group.every((member) => sameOutput(member, arm)));
    if (index < 0) return groups.push([arm]) - 1;
    groups[index]?.push(arm);
    return index;
  }
  return arms.map((answers) => {
    const repeated = [...answers.byPrompt.values()].filter(({ count }) => count > 1);
    const stable = countOf(repeated, ({ text }) => !Number.isNaN(text));
    return {
      run_id: answers.run_id,
      arm: answers.arm,
      repeated_prompts: repeated.length,
      stable_prompts: stable,
      agrees_with_itself: repeated.length > 0 ? stable === repeated.length : null,
      group: varies(answers) ? null : groupOf(answers),
    };
  });
}
