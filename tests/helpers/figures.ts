import { gunzipSync } from "node:zlib";

export const figureIn = ({ figures }, id) => figures.find((figure) => figure.id === id);
export const rowsOf = (made, id) => figureIn(made, id).spec.data.values.filter((row) => !("guide_x" in row));
export const textsOf = ({ svg }) => [...svg.matchAll(/>([^<]+)<\/(?:text|tspan)>/g)].map(([, text]) => text);
export const sectionOf = ({ html }, id) => html.split(`<section id="${id}">`)[1].split("</section>")[0];

/** All that a reader sees of a report: the page without its scripts, and the charts. */
export const shownIn = ({ html, figures }) =>
  html.split("<script")[0] + figures.map(({ svg }) => svg).join("");

/** The JSON that a page carries for its script. */
export const packedIn = (html) =>
  gunzipSync(Buffer.from(/id="data">([^<]*)/.exec(html)[1], "base64")).toString();
