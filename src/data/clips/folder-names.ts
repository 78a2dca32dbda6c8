// A folder's name may be the class of the pictures in it, as in cat/ and sea_lion/. But most folders are named by a
// camera, a program or a split, and a model that is trained on such names learns nothing that a prompt could ask for.

export interface FolderName {
  /** Words are a caption. A label, such as 7 or n01440764, only tells classes apart. */
  kind: "words" | "label" | "none";
  /** Without any count of repeats, and with spaces for underscores. */
  text: string;
  /** kohya's scripts show each picture of 10_dog/ ten times in an epoch. */
  repeats?: number;
}

const REPEATS = /^(\d{1,3})_(.*)$/s;
/** A class's number, as in MNIST's folders, or its WordNet id, as in ImageNet's. */
const LABEL = /^(0|[1-9]\d{0,2}|n\d{8}|(class|label|category)[ _-]?\d+)$/i;
const MACHINE_MADE = [
  /^\d{3}(?=.*[A-Z])[A-Z\d_]{5}$/, // A camera's folder: 100CANON.
  /[a-f\d]{8}(-[a-f\d]{4}){3}-[a-f\d]{12}/gi, // A UUID.
  /(?<![a-z\d])(?=[a-f]*\d)[a-f\d]{7,}(?![a-z\d])/gi, // A hash.
  /(?<![a-z\d])(?=([a-z]*\d+[a-z]){3})[a-z\d]{10,}/gi, // A random id, in which letters and digits take turns.
];
/** Words that say where pictures came from or what they are for, and not what they show. */
const FILING_WORDS = new Set(
  `train training test testing val valid validation eval dev split fold set subset dataset data sample example
  image img pic picture photo jpg jpeg png frame clip video latent file folder dir untitled new copy unsorted misc
  part batch shard chunk page raw original processed resized cropped upscaled final input output out result export
  traina trainb testa testb desktop document upload download
  backup tmp temp instance class reg regularization concept unlabeled unlabelled
  dcim dsc dscn dscf pxl mvimg gopr dji camera roll screenshot screen shot capture whatsapp from at am pm px`.split(
    /\s+/,
  ),
);
/** Among real classes, as in CIFAR-100, each of these is one too. */
const ALSO_THINGS = /^(train|camera|screen|photo|picture|frame|clip|file|folder|roll)$/i;
const OTHER_SPLIT = /^(test|val|valid|validation|dev)$/i;
const MIN_OTHER_CLASSES = 2;

/** What each of the folders that hold a set's samples is named for. */
export function readFolderNames(folders: ReadonlySet<string>): Map<string, FolderName> {
  const names = new Map([...folders].map((folder) => [folder, readFolderName(folder)]));
  const classes = [...names.values()].filter(({ kind }) => kind === "words").length;
  if (classes < MIN_OTHER_CLASSES || [...folders].some((folder) => OTHER_SPLIT.test(folder))) return names;
  for (const [folder, name] of names) if (ALSO_THINGS.test(folder)) name.kind = "words";
  return names;
}

function readFolderName(folder: string): FolderName {
  const isMachineMade = MACHINE_MADE.some((pattern) => folder.replace(pattern, "") === "");
  const counted = isMachineMade ? null : REPEATS.exec(folder);
  const name = counted?.[2] ?? folder;
  const kind = LABEL.test(name) ? "label" : hasMeaning(name) ? "words" : "none";
  return { kind, text: name.replaceAll("_", " ").normalize(), repeats: counted ? Number(counted[1]) : undefined };
}

function hasMeaning(name: string): boolean {
  const typed = MACHINE_MADE.reduce((rest, pattern) => rest.replace(pattern, " "), name);
  const words = typed.toLowerCase().match(/\p{L}+|\p{Extended_Pictographic}/gu) ?? [];
  // Beside a number, a lone letter is part of it: v2, 512x512, P1010001.
  const isPartOfNumber = (word: string): boolean => /^[a-z]$/.test(word) && /\d/.test(name);
  const isFiling = (word: string): boolean =>
    [word, word.replace(/s$/, ""), word.replace(/(?<=ch|ss)es$/, "")].some((form) => FILING_WORDS.has(form));
  return words.some((word) => !isPartOfNumber(word) && !isFiling(word));
}
