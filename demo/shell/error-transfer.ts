import { type TransferHandler, transferHandlers } from "comlink";

type Thrown = TransferHandler<{ value: unknown }, { isError: boolean; value: object }>;

/**
 * Comlink sends only an error's name, message and stack. A worker calls this so that an InputError's `field` goes too.
 * The page needs nothing, since Comlink copies all that arrives onto the error that it throws there.
 */
export function sendFieldsOfErrors(): void {
  const standard = transferHandlers.get("throw") as Thrown;
  const withField: Thrown = {
    ...standard,
    serialize(thrown) {
      const [sent, transfers] = standard.serialize(thrown);
      if (thrown.value instanceof Error && "field" in thrown.value)
        Object.assign(sent.value, { field: thrown.value.field });
      return [sent, transfers];
    },
  };
  transferHandlers.set("throw", withField);
}
