openapi: 3.1.0
info:
  title: The cmlmi gallery
  version: "1"
  description: >-
    Later releases add keys and routes, and keep these. A `version` is that of the workspace which
    gave the answer. Routes tagged `edit` need `cmlmi serve --edit` and a token, and refuse unknown
    keys. With `--public`, the others need no token.
servers: [{url: ..}]
security: [{token: []}]
paths:
  /api/search:
    get:
      summary: Search, as `cmlmi search` does. Give any of q, like, picture and text.
      parameters:
        - {in: query, name: q, schema: {type: string}, description: Words and filters}
        - {in: query, name: like, schema: &texts {type: array, items: {type: string}}, description: Images' names}
        - {in: query, name: picture, schema: {type: string}, description: A key from /api/pictures}
        - {in: query, name: text, schema: {type: string}, description: A sentence}
        - {in: query, name: limit, schema: {type: integer, minimum: 1, maximum: 1000, default: 20}}
        - {in: query, name: offset, schema: {type: integer, minimum: 0}}
        - &min_probability {in: query, name: min_probability, schema: &share {type: number, minimum: 0, maximum: 1}}
        - {in: query, name: untagged, schema: {type: boolean}}
        - {in: query, name: people, schema: {type: boolean}}
      responses:
        default: &failure {$ref: "#/components/responses/Failure"}
        "200":
          description: The matches, best first
          content:
            application/json:
              schema:
                properties:
                  version: &count {type: integer, minimum: 0}
                  total: *count
                  likely: {type: integer, description: How many of them score 0.5 or more}
                  warnings: *texts
                  results:
                    type: array
                    items: {properties: {image: &text {type: string}, score: {type: number}, id: &optional {type: [string, "null"]}}}
  /api/tag:
    post:
      summary: Tag a picture of up to 50 MB with the current model, as `cmlmi annotate` does. It is not stored.
      description: >-
        The options, and the columns of the picture's record, are fields of the form or parameters of
        the query. Columns that the model did not learn from are named in `ignored`.
      parameters:
        - {in: query, name: top, schema: {type: string, pattern: "^([1-9][0-9]*|all)$"}, description: "5, or all with precision"}
        - *min_probability
        - {in: query, name: precision, schema: &precision {type: number, exclusiveMinimum: 0, maximum: 1}}
        - {in: query, name: rank, schema: {enum: [likely, distinctive]}}
      requestBody:
        content:
          application/octet-stream: {}
          multipart/form-data:
            schema: {required: [image], properties: {image: {contentMediaType: application/octet-stream}}, additionalProperties: *text}
      responses:
        default: *failure
        "200":
          description: A line of `cmlmi annotate --format jsonl`
          content:
            application/json:
              schema:
                properties:
                  version: *count
                  image: {type: string, description: "The form's file name, or empty"}
                  tags: &tags {type: array, items: {$ref: "#/components/schemas/Tag"}}
                  fields: &fields {$ref: "#/components/schemas/Fields"}
                  ignored: *texts
  /api/pictures:
    post:
      summary: Upload a picture of up to 50 MB to search by. It is not stored.
      requestBody: {content: {application/octet-stream: {}}}
      responses:
        default: *failure
        "200":
          description: Its key
          content: {application/json: {schema: {properties: {version: *count, picture: *text}}}}
  /api/image:
    get:
      summary: An image as in an export, with every tag that the index holds
      parameters: [{in: query, name: name, required: true, schema: *text}]
      responses:
        default: *failure
        "200":
          description: The image
          content:
            application/json:
              schema:
                properties:
                  version: *count
                  image: *text
                  id: *optional
                  record: {type: object, additionalProperties: *text}
                  tags: *tags
                  fields: *fields
                  people_tags: *texts
                  people_uris: {type: array, items: *optional}
                  rejected: *texts
                  model: *text
  /api/words:
    get:
      summary: Words that start so, then those with a later part or a synonym that does; commonest first
      parameters:
        - {in: query, name: start, schema: *text}
        - &limit {in: query, name: limit, schema: {type: integer, minimum: 1}}
      responses:
        default: *failure
        "200":
          description: All of them, unless there is a limit
          content: {application/json: {schema: {properties: {version: *count, words: *texts}}}}
  /api/spelling:
    get:
      summary: A typed word as it is spelt here
      parameters: [{in: query, name: word, required: true, schema: *text}]
      responses:
        default: *failure
        "200":
          description: If it is new, `offers` are lists of words that it may stand for
          content:
            application/json:
              schema: {properties: {version: *count, word: *text, offers: {type: array, items: *texts}, new_words: *texts}}
  /api/status:
    get:
      summary: Count the images and the words
      responses:
        default: *failure
        "200":
          description: The counts
          content: {application/json: {schema: {properties: {version: *count, images: *count, words: *count}}}}
  /api/questions:
    get:
      summary: The questions that are best worth answering, 20 by default, on one word or on all
      parameters: [{in: query, name: word, schema: *text}, *limit]
      responses:
        default: *failure
        "200": &questions
          description: "`learning` is true if the latest answers were not learned within 2.2 seconds"
          content:
            application/json:
              schema:
                properties:
                  version: *count
                  learning: {type: boolean}
                  questions: {type: array, items: {properties: {image: *text, word: *text, probability: *share}}}
  /api/session:
    post:
      summary: Trade a token for a cookie
      responses: &session
        default: *failure
        "200":
          description: Who is signed in
          content: {application/json: {schema: {properties: {who: *optional}}}}
    delete: {summary: End the cookie, responses: *session}
  /api/answers:
    post:
      tags: [edit]
      summary: Record answers, all or none. Status 200 means that they are on the disk.
      requestBody:
        content:
          application/json:
            schema: {required: [answers], properties: {answers: &answers {type: array, maxItems: 1000, items: {$ref: "#/components/schemas/Answer"}}}}
      responses:
        default: *failure
        "200":
          description: "`overruled` are others' answers. To undo, send `undo` back as `answers`, unchanged."
          content:
            application/json:
              schema:
                properties: {version: *count, recorded: *count, new_words: *texts, standing: *answers, overruled: *answers, undo: *answers}
  /api/standing:
    post:
      tags: [edit]
      summary: Which answers stand
      requestBody: &asked
        content:
          application/json:
            schema:
              required: [questions]
              properties:
                questions: {type: array, maxItems: 1000, items: {required: [image, word], properties: {image: *text, word: *text}}}
      responses:
        default: *failure
        "200":
          description: The questions, each with its answer
          content: {application/json: {schema: {properties: {version: *count, standing: *answers}}}}
  /api/skips:
    post:
      tags: [edit]
      summary: Do not ask these again for 30 days
      requestBody: *asked
      responses:
        default: *failure
        "200":
          description: How many
          content: {application/json: {schema: {properties: {skipped: *count}}}}
  /api/check:
    post:
      tags: [edit]
      summary: Draw a new sample, as `cmlmi check` does
      requestBody:
        content:
          application/json:
            schema: {required: [precision], properties: {precision: *precision, limit: {type: integer, minimum: 1, maximum: 1000, default: 300}}}
      responses: {default: *failure, "200": {<<: *questions, description: The sample}}
  /api/learning:
    get:
      tags: [edit]
      summary: What is being learned
      responses: &learning
        default: *failure
        "200":
          description: The words in hand, and those that failed, with the reasons. The empty word stands for starting up.
          content:
            application/json:
              schema: {properties: {version: *count, learning: *texts, failed: {type: object, additionalProperties: *text}}}
    post:
      tags: [edit]
      summary: Learn these words again. With none, prepare an index of format 1 for search by example.
      requestBody: {content: {application/json: {schema: {required: [words], properties: {words: *texts}}}}}
      responses: *learning
  /api/rename:
    post:
      tags: [edit]
      summary: Rename a word. The status is 409 if `to` is a word, unless `merge` is true.
      requestBody:
        content: {application/json: {schema: {required: [word, to], properties: {word: *text, to: *text, merge: {type: boolean}}}}}
      responses: &renamed
        default: *failure
        "200":
          description: The change
          content: {application/json: {schema: {properties: {version: *count, old: *text, word: *text, merged: {type: boolean}}}}}
  /api/rename/undo:
    post:
      tags: [edit]
      summary: Undo a word's latest rename or merge
      requestBody: {content: {application/json: {schema: {required: [word], properties: {word: *text}}}}}
      responses: *renamed
  /api/settle:
    post:
      tags: [edit]
      summary: End the drift alerts of this version
      requestBody: {content: {application/json: {schema: {required: [version], properties: {version: *count}}}}}
      responses:
        default: *failure
        "200":
          description: The new version
          content: {application/json: {schema: {properties: {version: *count}}}}
  /api/openapi.yaml:
    get:
      summary: This file
      responses: {default: *failure, "200": {description: The file, content: {application/yaml: {}}}}
  /completions:
    get:
      summary: For the search box, the ways to complete a query's last word
      parameters: [{in: query, name: q, schema: *text}]
      responses:
        "200":
          description: Each word, and the query with it
          content: {application/json: {schema: {type: array, items: {properties: {word: *text, query: *text}}}}}
  /thumbnail:
    get:
      summary: An upright JPEG of an image, of 0.12 or 1.9 megapixels, whatever its file's format
      parameters:
        - {in: query, name: name, required: true, schema: *text}
        - {in: query, name: size, schema: {enum: [small, large], default: small}}
      responses: {"200": {description: The picture, content: {image/jpeg: {}}}}
components:
  securitySchemes:
    token: {type: http, scheme: bearer}
  responses:
    Failure:
      description: >-
        400 for a wrong request; 401 or 403 with no known token, or no right to write; 404 for an image
        that is not in the index; 413 past a limit; 503 if the storage failed, so try again.
      content:
        application/json:
          schema:
            properties:
              error: {type: string, description: The cause and the remedy}
              nearest: {<<: *texts, description: "For an unknown word, the closest known ones"}
              words: {type: array, items: {properties: {word: *text, "yes": *count, "no": *count}}, description: The two that would merge}
  schemas:
    Tag:
      properties:
        word: *text
        probability: *share
        uri: *optional
        text: {<<: *texts, description: The words of the record's text that spoke for it}
        zero_shot: {const: true, description: The word has no example}
        box: &box {type: [array, "null"], items: {type: number}, description: "Left, top, right and bottom, in fractions"}
        boxes: {type: array, items: {properties: {box: *box, score: {type: number}}}}
    Fields:
      type: object
      description: By name, if the workspace has fields
      additionalProperties:
        properties: {value: *optional, probability: {type: [number, "null"]}, accepted: {type: boolean}, source: *optional}
    Answer:
      required: [image, word, answer]
      properties:
        image: *text
        word: *text
        answer: &choice {enum: ["yes", "no", withdrawn]}
        replaces: {<<: *choice, description: It counts only while this answer stands}
        undoes: *text
        by: {type: string, readOnly: true}
