// Compiled, never run. Holds each public type to its released declaration; an error names the member's path.
import type * as Now from "streambench";
import type * as Old from "../../fixtures/release/types/index.js";

type Plain = string | number | boolean | null | undefined;
type Opaque =
  ((...args: never[]) => unknown) | AbortSignal | RegExp | Iterable<unknown> | AsyncIterable<unknown>;
type Kind<T> = T extends string ? string : T extends number ? number : T extends boolean ? boolean : T;
type Items<T> = T extends readonly (infer Item)[] ? Item : never;
type Records<T> = Exclude<T, Plain | Opaque>;
type KeysOf<T> = T extends unknown ? keyof T : never;
type At<T, Key> = T extends unknown ? (Key extends keyof T ? T[Key] : never) : never;
type Unless<Part, Whole, Fault> = [Part] extends [Whole] ? never : Fault;

/** What was lost, as text. All may gain members and choices; an output may not gain a kind, such as null. */
type Lost<O, N, IsOutput, Path extends string = ""> = unknown extends O
  ? never
  : unknown extends N
    ? `${Path} has lost its type`
    : [O] extends [never]
      ? never
      :
          | Unless<Extract<O, Plain>, N, `${Path} has lost a value`>
          | (IsOutput extends true ? Unless<Extract<N, Plain>, Kind<O>, `${Path} has a new kind`> : never)
          | Lost<Items<O>, Items<N>, IsOutput, `${Path}[]`>
          | LostMembers<Records<O>, Records<N>, IsOutput, Path>;

type LostMembers<O, N, IsOutput, Path extends string, Key = KeysOf<O>> = Key extends string
  ? Key extends KeysOf<N>
    ? // Levels of arms nest without end.
      `${IsOutput & boolean} ${Key}` extends "false arms"
      ? never
      : Lost<At<O, Key>, At<N, Key>, IsOutput, `${Path}.${Key}`>
    : `${Path}.${Key} is gone`
  : never;

type Output<O, N> = Lost<O, N, true>;
type Input<O, N> = Lost<O, N, false>;
type None<Faults extends never> = Faults;
type Some<Fault extends Faults, Faults> = Fault;

export type Noticed = [
  Some<".a[].b is gone", Output<{ a: { b: 1 }[] }, { a: { c: 1 }[] }>>,
  Some<".a has a new kind", Output<{ a: number }, { a: number | null }>>,
  Some<".a has lost a value", Input<{ a?: "x" | "y" }, { a?: "x" }>>,
  // Fails if the released declarations no longer resolve, which would let everything pass.
  Some<".ttft_ms is gone", Output<Old.StreamLine, { ok: boolean }>>,
  Some<".backend is gone", Input<Old.ArmsConfig, { name?: string }>>,
];

export type Outputs = [
  None<Output<Old.CellComparison, Now.CellComparison>>,
  None<Output<Old.Comparison, Now.Comparison>>,
  None<Output<Old.MetricComparison, Now.MetricComparison>>,
  None<Output<Old.Verdict, Now.Verdict>>,
  None<Output<Old.Message, Now.Message>>,
  None<Output<Old.Prompt, Now.Prompt>>,
  None<Output<Old.ReadLine, Now.ReadLine>>,
  None<Output<Old.RoundLine, Now.RoundLine>>,
  None<Output<Old.RunFile, Now.RunFile>>,
  None<Output<Old.ErrorKind, Now.ErrorKind>>,
  None<Output<Old.StreamLine, Now.StreamLine>>,
  None<Output<Old.TelemetryLine, Now.TelemetryLine>>,
  None<Output<Old.Figure, Now.Figure>>,
  None<Output<Old.Report, Now.Report>>,
  None<Output<Old.Progress, Now.Progress>>,
  None<Output<Old.RunResult, Now.RunResult>>,
  None<Output<Old.CellSummary, Now.CellSummary>>,
  None<Output<Old.Distribution, Now.Distribution>>,
  None<Output<Old.Finding, Now.Finding>>,
  None<Output<Old.FindingCode, Now.FindingCode>>,
  None<Output<Old.Summary, Now.Summary>>,
  None<Output<Old.Sweep, Now.Sweep>>,
  None<Output<Awaited<Old.Run>, Awaited<Now.Run>>>,
];

export type Inputs = [
  None<Input<Old.ArmsConfig, Now.ArmsConfig>>,
  None<Input<Old.RunConfig, Now.RunConfig>>,
  None<Input<Old.RunOptions, Now.RunOptions>>,
  None<Input<Old.ReadOptions, Now.ReadOptions>>,
  None<Input<Old.SummarizeOptions, Now.SummarizeOptions>>,
  None<Input<Old.CompareOptions, Now.CompareOptions>>,
  None<Input<Old.ReportOptions, Now.ReportOptions>>,
  None<Input<Old.ResultsInput, Now.ResultsInput>>,
  None<Input<Old.Slo, Now.Slo>>,
  None<Input<Old.Backend, Now.Backend>>,
  None<Input<Old.BackendRequest, Now.BackendRequest>>,
  None<Input<Old.StreamEvent, Now.StreamEvent>>,
  None<Input<Old.ServerFacts, Now.ServerFacts>>,
  None<Input<Old.LoadedModel, Now.LoadedModel>>,
  // A setting may gain forms. Those that a backend counts on are held in backend.ts.
  None<Input<Old.Settings, Now.Settings>>,
  None<Exclude<keyof Old.Control, keyof Now.Control>>,
];

type Accepts<N, O extends N> = O;

/** Nothing that a program passes has gained a required member. */
export type StillAccepted = [
  Accepts<Now.ArmsConfig, Old.ArmsConfig>,
  Accepts<Now.RunConfig, Old.RunConfig>,
  Accepts<Now.ReadOptions, Old.ReadOptions>,
  Accepts<Now.SummarizeOptions, Old.SummarizeOptions>,
  Accepts<Now.CompareOptions, Old.CompareOptions>,
  Accepts<Now.ReportOptions, Old.ReportOptions>,
  Accepts<Now.ResultsInput, Old.ResultsInput>,
  Accepts<Now.Slo, Old.Slo>,
  Accepts<Now.BackendRequest, Old.BackendRequest>,
  Accepts<Now.StreamEvent, Old.StreamEvent>,
  Accepts<Now.ServerFacts, Old.ServerFacts>,
  Accepts<Now.LoadedModel, Old.LoadedModel>,
  Accepts<Now.Prompt, Old.Prompt>,
  Accepts<Now.RunOptions, Omit<Old.RunOptions, "backends" | "onLine" | "onProgress">>,
];
