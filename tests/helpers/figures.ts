export const figureIn = ({ figures }, id) => figures.find((figure) => figure.id === id);
export const rowsOf = (made, id) => figureIn(made, id).spec.data.values;
export const textsOf = ({ svg }) => [...svg.matchAll(/>([^<]+)<\/(?:text|tspan)>/g)].map(([, text]) => text);
export const sectionOf = ({ html }, id) => html.split(`<section id="${id}">`)[1].split("</section>")[0];
