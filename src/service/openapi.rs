//! The API's description. tests/service.rs holds each answer against it.

use serde_json::{Map, Value, json};

/// From words such as `run:integer ended_ms:integer? hosts:[Host]`. A `?` marks what may be null or absent, and a
/// capital a schema of this document.
fn object(fields: &str) -> Value {
    let fields: Vec<_> = fields.split_whitespace().filter_map(|field| field.split_once(':')).collect();
    let properties: Map<_, _> = fields.iter().map(|(name, kind)| (name.to_string(), schema(kind))).collect();
    let required: Vec<_> = fields.iter().filter(|(_, kind)| !kind.ends_with('?')).map(|(name, _)| name).collect();
    json!({"type": "object", "properties": properties, "required": required})
}

fn schema(kind: &str) -> Value {
    match kind {
        _ if kind.ends_with('?') => json!({"anyOf": [schema(kind.trim_end_matches('?')), {"type": "null"}]}),
        _ if kind.starts_with('[') => json!({"type": "array", "items": schema(kind.trim_matches(['[', ']']))}),
        _ if kind.starts_with(char::is_uppercase) => json!({"$ref": format!("#/components/schemas/{kind}")}),
        _ if kind.contains('|') => json!({"type": "string", "enum": kind.split('|').collect::<Vec<_>>()}),
        _ => json!({"type": kind}),
    }
}

const COUNTS: &str = "waiting:integer running:integer finished:integer failed:integer not_run:integer";
const RUN: &str = "run:integer state:live|detached|ended file:string cluster:string served:boolean fetched_from:string? \
    started_ms:integer ended_ms:integer? power:Power? held_back_by:string? unreachable_hosts:[string]";
const TOTALS: &str = "makespan_s:number mean_completion_s:number energy_j:number idle_energy_j:number \
    metered_energy_j:number peak_watts:number measured_peak_watts:number? over_budget_s:number budget_watts:number? \
    attempts_by_watts_basis:object energy_by_project_j:object energy_by_host:[HostEnergy]";
const TASK: &str = "task:string position:integer project:string reasons:[Reason]";
const ATTEMPT: &str = "id:integer task:string instance:integer attempt:integer host:string \
    state:staging|running|unreachable|finished|failed|launch_failed|dropped|killed|lost start_s:number end_s:number? \
    watts:number watts_basis:declared|assumed|measured energy_j:number metered_s:number message:string";

fn schemas() -> Map<String, Value> {
    let schemas = [
        ("Error", "error:string".to_owned()),
        ("Submitted", "run:integer created:boolean".into()),
        ("Run", format!("{RUN} {COUNTS}")),
        ("Runs", "runs:[Run] next_before:integer?".into()),
        ("Status", format!("{RUN} {COUNTS} {TOTALS} projects:[Project] tasks:[Task]")),
        (
            "Summary",
            format!("run:integer {COUNTS} {TOTALS} failures:[Failure] not_run_tasks:[NotRun] attempts:[Attempt]?"),
        ),
        ("Failure", "task:string count:integer instance:integer host:string message:string last_lines:[string]".into()),
        ("NotRun", "task:string count:integer reason:string".into()),
        ("Reason", "count:integer reason:string".into()),
        ("Task", format!("{TASK} {COUNTS} energy_j:number?")),
        ("Tasks", "tasks:[Task] next_from:integer?".into()),
        (
            "Why",
            format!("run:integer state:live|detached|ended {TASK} {COUNTS} project_status:Project? attempts:[Attempt]"),
        ),
        ("Attempt", ATTEMPT.into()),
        ("Tail", format!("{ATTEMPT} stdout:string stderr:string")),
        ("Logs", "task:string attempts:[Tail]".into()),
        (
            "Power",
            "budget:number? budget_set:number? idle:number others:number ours:number unlisted:number margin:number \
            measured:number? hosts_without_reading:integer capped_hosts:integer"
                .into(),
        ),
        ("Resources", "cpu:number ram:number disk:number? watts:number? gpus:integer ports:integer".into()),
        (
            "Host",
            "host:string state:up|avoided|offline|missing total:Resources used:Resources counted_watts:number \
            measured_watts:number? meter_trouble:string? cap_percent:number"
                .into(),
        ),
        ("Hosts", "hosts:[Host] next_from:integer?".into()),
        (
            "HostEnergy",
            "host:string meter_j:number tasks_j:number other_runs_j:number idle_j:number other_j:number".into(),
        ),
        (
            "Project",
            "project:string share:number share_part:number recent_part:number running_part:number fetch:Fetch?".into(),
        ),
        ("Fetch", "buffer_s:number backoff_s:object results_unsent:integer reason:string last_asked:string? last_trouble:string?".into()),
        ("Projects", "projects:[Project]".into()),
        ("Pruned", "pruned:integer".into()),
    ];
    schemas.into_iter().map(|(name, fields)| (name.to_owned(), object(&fields))).collect()
}

/// Method, path, query, answer and purpose. An answer with a slash is a media type.
const OPERATIONS: [(&str, &str, &str, &str, &str); 18] = [
    ("post", "/runs", "name:string?", "Submitted", "Submit a workload. The answer comes once it is stored"),
    ("get", "/runs", "before:integer? limit:integer? unfinished:boolean?", "Runs", "List runs, the latest first"),
    ("get", "/runs/{run}", "", "Run", "A run's counts. This is the one to poll"),
    ("get", "/runs/{run}/status", "", "Status", "A run with every task, and its energy"),
    (
        "get",
        "/runs/{run}/tasks",
        "from:integer? limit:integer? with:waiting|running|failed?",
        "Tasks",
        "A page of a run's tasks",
    ),
    (
        "get",
        "/runs/{run}/why",
        "task:string attempts:integer?",
        "Why",
        "Why a task waits, and its attempts or the latest few",
    ),
    (
        "get",
        "/runs/{run}/logs",
        "task:string attempts:integer?",
        "Logs",
        "The last 16 KiB of output of a task's latest 8 attempts",
    ),
    ("post", "/runs/{run}/cancel", "task:string?", "Run", "Stop a run, or one task of it, for good"),
    ("get", "/runs/{run}/summary", "attempts:boolean?", "Summary", "What `wattpack run --json` prints"),
    (
        "get",
        "/runs/{run}/report",
        "format:html|csv? only:attempts|power|measured?",
        "text/html",
        "The report, as a page or CSV",
    ),
    (
        "get",
        "/attempts/{attempt}/output",
        "stream:stdout|stderr? offset:integer?",
        "application/octet-stream",
        "Some output from an offset on. The Wattpack-Size header has the size of it all",
    ),
    ("get", "/budget", "", "Power", "The budget, and what counts against it"),
    ("put", "/budget", "", "Power", "Set the budget or, with null, lift it"),
    ("get", "/hosts", "from:integer? limit:integer?", "Hosts", "A page of the hosts"),
    ("post", "/hosts/forget", "host:string", "Power", "Declare that an unreachable host is off"),
    ("get", "/projects", "", "Projects", "Projects against their shares, and their work fetch"),
    ("post", "/prune", "older_than:string", "Pruned", "Delete the runs that ended longer ago than this, such as 30d"),
    ("get", "/openapi.json", "", "object", "This document"),
];

fn operation(path: &str, query: &str, answer: &str, summary: &str) -> Value {
    let content = |kind: &str| {
        if kind.contains('/') { json!({kind: {}}) } else { json!({"application/json": {"schema": schema(kind)}}) }
    };
    let in_path = [("run", "A run's number, or `latest`"), ("attempt", "An attempt's id")]
        .into_iter()
        .filter(|(name, _)| path.contains(&format!("{{{name}}}")));
    let in_path = in_path.map(|(name, about)| json!({"name": name, "in": "path", "required": true, "description": about, "schema": schema("string")}));
    let in_query = query.split_whitespace().filter_map(|parameter| parameter.split_once(':'));
    let in_query = in_query.map(|(name, kind)| json!({"name": name, "in": "query", "required": !kind.ends_with('?'), "schema": schema(kind.trim_end_matches('?'))}));
    json!({
        "summary": summary,
        "parameters": in_path.chain(in_query).collect::<Vec<_>>(),
        "responses": {
            "200": {"description": "Done", "content": content(answer)},
            "default": {"description": "Refused. With 503, it may work later", "content": content("Error")},
        },
    })
}

/// In OpenAPI 3.1.
pub fn openapi() -> Value {
    let (mut paths, mut schemas) = (json!({}), schemas());
    for (method, path, query, answer, summary) in OPERATIONS {
        paths[format!("/api/v1{path}")][method] = operation(path, query, answer, summary);
    }
    let body = |schema: Value| json!({"required": true, "content": {"application/json": {"schema": schema}}});
    let submit = &mut paths["/api/v1/runs"]["post"];
    let key = json!({"name": "Idempotency-Key", "in": "header", "schema": schema("string"), "description": "The same key and workload give the same run"});
    submit["parameters"].as_array_mut().into_iter().for_each(|parameters| parameters.push(key.clone()));
    submit["requestBody"] = body(schema("Workload"));
    submit["responses"]["201"] = submit["responses"]["200"].clone();
    submit["responses"]["200"]["description"] = "The key had already made this run".into();
    paths["/api/v1/budget"]["put"]["requestBody"] = body(
        json!({"type": "object", "required": ["watts"], "properties": {"watts": {"type": ["number", "string", "null"]}}}),
    );
    let workload = crate::workload::schema().to_string().replace("#/$defs/", "#/components/schemas/Workload/$defs/");
    schemas.insert("Workload".into(), serde_json::from_str(&workload).unwrap_or_default());
    json!({
        "openapi": "3.1.0",
        "info": {"title": "wattpack", "version": env!("CARGO_PKG_VERSION")},
        "security": [{"token": []}],
        "paths": paths,
        "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}, "schemas": schemas},
    })
}
