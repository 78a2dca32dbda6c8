import { useSignal } from "@preact/signals";
import type { FunctionComponent, VNode } from "preact";
import { useEffect } from "preact/hooks";
import { Notice } from "../components/notice.tsx";
import { addressProblem, linkTo, settingsOf, view } from "../experiment/address.ts";
import { VIEWS, type View } from "../experiment/experiments.ts";
import { LessonBanner } from "../lessons/view.tsx";
import { Train } from "../train/view.tsx";
import { messageOf } from "./problem.ts";
import { otherTheme, switchTheme } from "./theme.ts";
import { webGpu } from "./webgpu.ts";

const PAGES: Record<View, { label: string; title?: string; lead?: string; Body: FunctionComponent }> = {
  train: {
    label: "Train",
    title: "Train a language model in this tab",
    lead: "A small model starts from random weights and learns byte by byte, on WebGPU kernels that run on your own machine.",
    Body: Train,
  },
  finetune: {
    label: "Fine-tune",
    title: "Teach a real model your own answers",
    lead: "LoRA leaves a trained model frozen, and learns a small adapter beside it. Your examples stay on your machine, and the adapter loads in PEFT.",
    Body: lazily(async () => (await import("../finetune/view.tsx")).Finetune),
  },
  shard: {
    label: "Shard",
    title: "Cut one run among many ranks",
    lead: "Each rank has its own part of the model, in buffers of its own. They share your one GPU, so nothing gets faster, but the memory, the messages and the waiting are real.",
    Body: lazily(async () => (await import("../shard/view.tsx")).Shard),
  },
  plan: {
    label: "Plan",
    title: "Plan a run of any size",
    lead: "The real program is traced and never run, so a model for a cluster needs no GPU here. Memory and traffic are counted, and time is simulated.",
    Body: lazily(async () => (await import("../plan/view.tsx")).PlanView),
  },
  diffuse: {
    label: "Diffuse",
    title: "Teach a transformer to draw",
    lead: "A diffusion transformer learns to remove noise from captioned shapes. Then it can start from pure noise, and draw what you ask.",
    Body: lazily(async () => (await import("../diffuse/view.tsx")).Diffuse),
  },
  kernels: {
    label: "Kernels",
    title: "Check and time the kernels on your GPU",
    lead: "Every kernel is hand-written WGSL, and none is timed until it has matched a float64 reference. The results stay on your machine.",
    Body: lazily(async () => (await import("../kernels/view.tsx")).Kernels),
  },
  // Each page of the course has a title of its own.
  course: { label: "Course", Body: lazily(async () => (await import("../course/view.tsx")).Course) },
};

export function App(): VNode {
  const { label, title, lead, Body } = PAGES[view.value];
  // The course says at each experiment what works without WebGPU.
  const needsWebGpu = view.value === "plan" ? settingsOf("plan").hardware === "adapter" : view.value !== "course";
  useEffect(() => {
    document.title = `${label} · Shardlab`;
  }, [label]);
  return (
    <>
      <header class="masthead">
        <p class="brand">Shardlab</p>
        <nav aria-label="Views">
          {VIEWS.map((name) => (
            <a key={name} href={linkTo(name)} aria-current={name === view.value ? "page" : undefined}>
              {PAGES[name].label}
            </a>
          ))}
        </nav>
        <button type="button" class="quiet theme" onClick={switchTheme}>
          {otherTheme() === "dark" ? "Dark" : "Light"} theme
        </button>
      </header>
      <main>
        {title && (
          <div class="opening">
            <h1>{title}</h1>
            <p class="lead">{lead}</p>
          </div>
        )}
        <Notice problem={needsWebGpu ? webGpu.obstacle : undefined} />
        <Notice problem={addressProblem.value} />
        <LessonBanner />
        <Body />
      </main>
    </>
  );
}

/** Fetches a view's code when it is first shown. */
function lazily(load: () => Promise<FunctionComponent>): FunctionComponent {
  let Loaded: FunctionComponent | undefined;
  return () => {
    const outcome = useSignal<{ fault?: string } | undefined>(undefined);
    useEffect(() => {
      load().then(
        (component) => {
          Loaded = component;
          outcome.value = {};
        },
        (error) => {
          outcome.value = { fault: messageOf(error) };
        },
      );
    }, []);
    const cause = outcome.value?.fault;
    if (cause)
      return <Notice problem={{ title: "This view could not be loaded", cause, advice: "Reload the page." }} />;
    return Loaded ? <Loaded /> : <p class="note">Loading…</p>;
  };
}
