// Numbers and times as people read them. What is missing is a dash.

export const NONE = "–";
const orNone = (format) => (value) => (value == null ? NONE : format(value));
const inEnglish = (options) => orNone(new Intl.NumberFormat("en", options).format);

export const whole = inEnglish({ maximumFractionDigits: 0 });
export const rough = inEnglish({ maximumSignificantDigits: 3 });
export const money = inEnglish({ minimumFractionDigits: 2, maximumFractionDigits: 2 });
export const percent = inEnglish({ style: "percent", minimumFractionDigits: 1 });
// A stored figure that ends in a half may have been rounded to it from either side, so it is not rounded again.
const roundedOnce = (value) => (Math.abs(value % 1) === 0.5 ? value : Math.round(value));
// The unit goes by the figure as it will be shown, or 999.9 M would be "1,000M".
const asShown = (value) => Number(value.toPrecision(3));
export const rating = orNone((value) => String(roundedOnce(value)));
export const plural = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

export const compact = orNone((value) => {
  const [unit, size] = [
    ["T", 1e12],
    ["B", 1e9],
    ["M", 1e6],
    ["K", 1e3],
  ].find((each) => asShown(value) >= each[1]) ?? ["", 1];
  return rough(value / size) + unit;
});

export const bytes = (count) => (asShown(count) >= 1e9 ? `${rough(count / 1e9)} GB` : `${rough(count / 1e6)} MB`);

export const duration = orNone((seconds) => {
  if (seconds < 0.9995) return `${whole(seconds * 1000)} ms`;
  if (seconds < 59.95) return `${rough(seconds)} s`;
  const total = roundedOnce(seconds);
  const minutes = Math.floor(total / 60);
  return minutes < 60 ? `${minutes} min ${total % 60} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
});

export function ago(timestamp) {
  const seconds = (Date.now() - Date.parse(timestamp)) / 1000;
  const [unit, size] =
    [
      ["d", 86_400],
      ["h", 3600],
      ["min", 60],
    ].find((each) => seconds >= each[1]) ?? [];
  return unit ? `${Math.floor(seconds / size)} ${unit} ago` : "just now";
}

export const utc = (timestamp) => `${timestamp.slice(0, 19).replace("T", " ")} UTC`;
