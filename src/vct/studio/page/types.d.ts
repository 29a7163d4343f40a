// The records of /openapi.json that the page reads, and the page's own state.

type Value = boolean | number | string;
type Values = Record<string, Value>;
type Role = "content" | "reference";

interface Input {
  id: string;
  name: string;
  mask: string | null;
}
interface SavedConcept {
  id: string;
  name: string;
}
interface Source {
  model: string;
  reference: Input | null;
  concept: SavedConcept | null;
  settings: Values;
}
interface Order extends Source {
  content: Input;
}
interface Draft extends Source {
  contents: Input[];
  current: number;
}
interface Job {
  id: string;
  order: Order;
  settings: Values;
  created: number;
  status: "queued" | "running" | "done" | "failed" | "cancelled";
  error: string;
  notes: string[];
  seconds: number;
  size: [number, number];
  starred: boolean;
}
interface Running {
  id: string;
  stage: string;
  done: number;
  total: number;
  sketches: number;
}
interface ShelfEntry extends SavedConcept {
  family: string | null;
  holds_reference: boolean;
  exports: string[];
}
interface Setting {
  name: string;
  group: string;
  help: string;
  kind: "bool" | "int" | "float" | "str";
  span: [number, number] | null;
  choices: string[] | null;
}
interface About {
  models: string[];
  settings: Setting[];
  has_password: boolean;
}
interface ModelFacts {
  name: string;
  family: string;
  knows_words: boolean;
  presets: Record<string, Values>;
}
interface Tile {
  key: string;
  picture: string;
  label: string;
  title: string;
  current: boolean;
  choose: () => void;
}

interface State {
  about: About;
  models: Record<string, ModelFacts>;
  draft: Draft;
  jobs: Job[];
  shelf: ShelfEntry[];
  running: Running | null;
  chosen: string | null;
  problems: Record<string, string>;
}
