import { groupBy, keyOf, unique } from "./collections.js";
import { plural } from "./words.js";

const MAX_CHOICES = 8;
const NUMBER_AND_UNIT = /^(\d+(?:\.\d+)?)([a-z]+)$/i;

/** Many arms in few words, as a shell would write them: `vllm-{awq,fp8}-{250,350}W`. */
export function armNames(names: string[], most = 2): string {
  let families = unique(names).map((name) => ({ parts: name.split("-"), arms: 1 }));
  const longest = Math.max(...families.map(({ parts }) => parts.length));
  for (let at = longest - 1; at >= 0; at--) {
    // A name of one part has nothing in common with another.
    const rest = ({ parts }: { parts: string[] }) =>
      keyOf(parts.length > 1 && at < parts.length ? parts.with(at, "") : [null, ...parts]);
    families = groupBy(families, rest).map((group) => {
      if (group.length === 1) return group[0];
      const parts = group[0].parts.with(at, choices(group.map((family) => family.parts[at] as string)));
      return { parts, arms: group.length * group[0].arms };
    });
  }
  const shown = families.slice(0, families.length > most + 1 ? most : undefined);
  const left = families.slice(shown.length).reduce((count, { arms }) => count + arms, 0);
  const texts = [
    ...shown.map(({ parts }) => parts.join("-")),
    ...(left > 0 ? [plural(left, "more arm")] : []),
  ];
  return texts.length > 1 ? `${texts.slice(0, -1).join(", ")} and ${texts.at(-1)}` : (texts[0] ?? "");
}

function choices(parts: string[]): string {
  const [unit, ...otherUnits] = unique(parts.map((part) => NUMBER_AND_UNIT.exec(part)?.[2]));
  const common = unit !== undefined && otherUnits.length === 0 ? unit : "";
  const values = parts.map((part) => part.slice(0, part.length - common.length));
  const shown =
    values.length > MAX_CHOICES
      ? [...values.slice(0, 2), `…${values.length - 3} more…`, values.at(-1)]
      : values;
  return `{${shown.join(",")}}${common}`;
}
