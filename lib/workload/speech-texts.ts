const SHORT = "The ferry leaves at nine, so bring a coat.";

const MEDIUM =
  "Good morning. The fog over the harbour should lift by noon, and the wind will turn to the west. " +
  "Small boats may leave once the green flag is up.";

const LONG =
  "When the old bridge was closed for repairs, the town discovered how much it had relied on it. " +
  "The baker, who lived on one bank and worked on the other, began to row across before dawn. " +
  "Children took the long way round, past the mill, and arrived at school with wet shoes and excellent excuses. " +
  "Was anyone unhappy? At first, nearly everyone was. " +
  "But by the third week a market had sprung up beside the landing, where people waited for the boat and " +
  "talked to neighbours they had only ever waved at. " +
  "The bridge opened again in October, with a brass band and a short speech. " +
  "The market, to nobody's surprise, stayed exactly where it was.";

/** What `text_length` names. Results compare only while these stay as they are. */
export const SPEECH_TEXTS = { short: SHORT, medium: MEDIUM, long: LONG };
