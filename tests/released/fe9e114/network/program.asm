; For the 4x8 machine ed24e90f
; Loops are listed innermost first. A place is address[+register]@banks[~phase];
; full/last@loop is a count of lanes that changes in the last iteration of a loop.
; constants: 4160 bytes
; workspace: 64 bytes
; inputs: 512 bytes
;   "image" int8[1, 49, 10, 1] at 0
; outputs: 64 bytes
;   "softmax" int8[1, 12] at 0

; layer "stem"
  0  load   region=constants offset=0 limit=320 place=2448@1 run_bytes=320 beats=40
  1  load   region=constants offset=320 limit=384 place=4896@2 run_bytes=32 beats=4
  2  load   region=constants offset=384 limit=448 place=4928@2 run_bytes=32 beats=4
  3  load   region=constants offset=448 limit=512 place=4960@2 run_bytes=8 beats=1
  4  repeat 8
  5    load   region=inputs offset=-41+r1 limit=512 place=7344@3~2 run_bytes=142 beats=19 flip=2
  6    matrix counts=[5,3,10] x=7344@3~2 x_strides=[2,20,10] w=2448@1 w_strides=[32] w_row_stride=8 out=0@0~1 out_strides=[2,10,0] depth=4 width=8 reduce_loops=1 guard=(-4+r2[0,2,1]<49) guard=(-1+lane[2,0,0]<10) flip=1
  7    vector counts=[5,3,2] lanes=4 out=i8:0+r3@0[8,40,4] a=acc:0@0~1[2,10,1] alu=add b=i32:4896@2[0,0,16] product=twice c=i32:4928@2[0,0,16] d=i8:4960@2[0,0,4] e=-128 low=-128 high=127
  8  next r1+=60 r2+=6 r3+=120
  9  load   region=inputs offset=439 limit=512 place=7344@3~2 run_bytes=102 beats=14 flip=2
 10  matrix counts=[5,1,10] x=7344@3~2 x_strides=[2,20,10] w=2448@1 w_strides=[32] w_row_stride=8 out=0@0~1 out_strides=[2,10,0] depth=4 width=8 reduce_loops=1 guard=(44[0,2,1]<49) guard=(-1+lane[2,0,0]<10) flip=1
 11  vector counts=[5,2] lanes=4 out=i8:960@0[8,4] a=acc:0@0~1[2,1] alu=add b=i32:4896@2[0,16] product=twice c=i32:4928@2[0,16] d=i8:4960@2[0,4] e=-128 low=-128 high=127

; layer "depthwise1"
 12  load   region=constants offset=512 limit=640 place=12240@5 run_bytes=72 beats=9
 13  load   region=constants offset=640 limit=704 place=12312@5 run_bytes=32 beats=4
 14  load   region=constants offset=704 limit=768 place=12344@5 run_bytes=32 beats=4
 15  load   region=constants offset=768 limit=832 place=12376@5 run_bytes=8 beats=1
 16  vector counts=[3,3,2] lanes=4 out=acc:130@0-1[2,6,1] a=i8:12240@5[8,24,4]
 17  vector counts=[3,3,2,5,13] lanes=4 out=acc:0@0-1[0,0,1,2,10] a=i8:-48@0[8,40,4,8,40] alu=add b=128 c=acc:130@0-1[2,6,1,0,0] reduce_loops=2 guard=(-1[0,1,0,0,1]<25) guard=(-1[1,0,0,1,0]<5) pad=-128
 18  vector counts=[5,13,2] lanes=4 out=i8:22032@9[8,40,4] a=acc:0@0-1[2,10,1] alu=add b=i32:12312@5[0,0,16] product=twice c=i32:12344@5[0,0,16] d=i8:12376@5[0,0,4] e=-128 low=-128 high=127
 19  vector counts=[3,3,2] lanes=4 out=acc:130@0-1[2,6,1] a=i8:12240@5[8,24,4]
 20  vector counts=[3,3,2,5,12] lanes=4 out=acc:0@0-1[0,0,1,2,10] a=i8:472@0[8,40,4,8,40] alu=add b=128 c=acc:130@0-1[2,6,1,0,0] reduce_loops=2 guard=(12[0,1,0,0,1]<25) guard=(-1[1,0,0,1,0]<5) pad=-128
 21  vector counts=[5,12,2] lanes=4 out=i8:22552@9[8,40,4] a=acc:0@0-1[2,10,1] alu=add b=i32:12312@5[0,0,16] product=twice c=i32:12344@5[0,0,16] d=i8:12376@5[0,0,4] e=-128 low=-128 high=127

; layer "pointwise1"
 22  load   region=constants offset=832 limit=896 place=14688@6 run_bytes=64 beats=8
 23  load   region=constants offset=896 limit=960 place=17136@7 run_bytes=32 beats=4
 24  load   region=constants offset=960 limit=1024 place=17168@7 run_bytes=32 beats=4
 25  load   region=constants offset=1024 limit=1088 place=17200@7 run_bytes=8 beats=1
 26  repeat 2
 27    matrix counts=[42,1,2] x=21552+r1@9 x_strides=[8,0,4] w=14688@6 w_strides=[32] w_row_stride=8 out=0@0~1 out_strides=[2,0,0] depth=4 width=8 reduce_loops=1 flip=1
 28    vector counts=[42,2] lanes=4 out=i8:-480+r1@0[8,4] a=acc:0@0~1[2,1] alu=add b=i32:17136@7[0,16] product=twice c=i32:17168@7[0,16] d=i8:17200@7[0,4] e=-128 low=-128 high=127
 29  next r1+=336
 30  matrix counts=[41,1,2] x=22704@9 x_strides=[8,0,4] w=14688@6 w_strides=[32] w_row_stride=8 out=0@0~1 out_strides=[2,0,0] depth=4 width=8 reduce_loops=1 flip=1
 31  vector counts=[41,2] lanes=4 out=i8:672@0[8,4] a=acc:0@0~1[2,1] alu=add b=i32:17136@7[0,16] product=twice c=i32:17168@7[0,16] d=i8:17200@7[0,4] e=-128 low=-128 high=127

; layer "depthwise2"
 32  load   region=constants offset=1088 limit=1216 place=19584@8 run_bytes=72 beats=9
 33  load   region=constants offset=1216 limit=1280 place=19656@8 run_bytes=32 beats=4
 34  load   region=constants offset=1280 limit=1344 place=19688@8 run_bytes=32 beats=4
 35  load   region=constants offset=1344 limit=1408 place=19720@8 run_bytes=8 beats=1
 36  vector counts=[3,3,2] lanes=4 out=acc:130@0-1[2,6,1] a=i8:19584@8[8,24,4]
 37  vector counts=[3,3,2,5,13] lanes=4 out=acc:0@0-1[0,0,1,2,10] a=i8:-48@0[8,40,4,8,40] alu=add b=128 c=acc:130@0-1[2,6,1,0,0] reduce_loops=2 guard=(-1[0,1,0,0,1]<25) guard=(-1[1,0,0,1,0]<5) pad=-128
 38  vector counts=[5,13,2] lanes=4 out=i8:22032@9[8,40,4] a=acc:0@0-1[2,10,1] alu=add b=i32:19656@8[0,0,16] product=twice c=i32:19688@8[0,0,16] d=i8:19720@8[0,0,4] e=-128 low=-128 high=127
 39  vector counts=[3,3,2] lanes=4 out=acc:130@0-1[2,6,1] a=i8:19584@8[8,24,4]
 40  vector counts=[3,3,2,5,12] lanes=4 out=acc:0@0-1[0,0,1,2,10] a=i8:472@0[8,40,4,8,40] alu=add b=128 c=acc:130@0-1[2,6,1,0,0] reduce_loops=2 guard=(12[0,1,0,0,1]<25) guard=(-1[1,0,0,1,0]<5) pad=-128
 41  vector counts=[5,12,2] lanes=4 out=i8:22552@9[8,40,4] a=acc:0@0-1[2,10,1] alu=add b=i32:19656@8[0,0,16] product=twice c=i32:19688@8[0,0,16] d=i8:19720@8[0,0,4] e=-128 low=-128 high=127

; layer "pointwise2"
 42  load   region=constants offset=1408 limit=1472 place=2448@1 run_bytes=64 beats=8
 43  load   region=constants offset=1472 limit=1536 place=7344@3 run_bytes=32 beats=4
 44  load   region=constants offset=1536 limit=1600 place=7376@3 run_bytes=32 beats=4
 45  load   region=constants offset=1600 limit=1664 place=7408@3 run_bytes=8 beats=1
 46  repeat 2
 47    matrix counts=[42,1,2] x=20880+r1@9 x_strides=[8,0,4] w=2448@1 w_strides=[32] w_row_stride=8 out=0@0~1 out_strides=[2,0,0] depth=4 width=8 reduce_loops=1 flip=1
 48    vector counts=[42,2] lanes=4 out=i8:-1152+r1@0[8,4] a=acc:0@0~1[2,1] alu=add b=i32:7344@3[0,16] product=twice c=i32:7376@3[0,16] d=i8:7408@3[0,4] e=-128 low=-128 high=127
 49  next r1+=336
 50  matrix counts=[41,1,2] x=22704@9 x_strides=[8,0,4] w=2448@1 w_strides=[32] w_row_stride=8 out=0@0~1 out_strides=[2,0,0] depth=4 width=8 reduce_loops=1 flip=1
 51  vector counts=[41,2] lanes=4 out=i8:672@0[8,4] a=acc:0@0~1[2,1] alu=add b=i32:7344@3[0,16] product=twice c=i32:7376@3[0,16] d=i8:7408@3[0,4] e=-128 low=-128 high=127

; layer "depthwise3"
 52  load   region=constants offset=1664 limit=1792 place=9792@4 run_bytes=72 beats=9
 53  load   region=constants offset=1792 limit=1856 place=9864@4 run_bytes=32 beats=4
 54  load   region=constants offset=1856 limit=1920 place=9896@4 run_bytes=32 beats=4
 55  load   region=constants offset=1920 limit=1984 place=9928@4 run_bytes=8 beats=1
 56  vector counts=[3,3,2] lanes=4 out=acc:130@0-1[2,6,1] a=i8:9792@4[8,24,4]
 57  vector counts=[3,3,2,5,13] lanes=4 out=acc:0@0-1[0,0,1,2,10] a=i8:-48@0[8,40,4,8,40] alu=add b=128 c=acc:130@0-1[2,6,1,0,0] reduce_loops=2 guard=(-1[0,1,0,0,1]<25) guard=(-1[1,0,0,1,0]<5) pad=-128
 58  vector counts=[5,13,2] lanes=4 out=i8:22032@9[8,40,4] a=acc:0@0-1[2,10,1] alu=add b=i32:9864@4[0,0,16] product=twice c=i32:9896@4[0,0,16] d=i8:9928@4[0,0,4] e=-128 low=-128 high=127
 59  vector counts=[3,3,2] lanes=4 out=acc:130@0-1[2,6,1] a=i8:9792@4[8,24,4]
 60  vector counts=[3,3,2,5,12] lanes=4 out=acc:0@0-1[0,0,1,2,10] a=i8:472@0[8,40,4,8,40] alu=add b=128 c=acc:130@0-1[2,6,1,0,0] reduce_loops=2 guard=(12[0,1,0,0,1]<25) guard=(-1[1,0,0,1,0]<5) pad=-128
 61  vector counts=[5,12,2] lanes=4 out=i8:22552@9[8,40,4] a=acc:0@0-1[2,10,1] alu=add b=i32:9864@4[0,0,16] product=twice c=i32:9896@4[0,0,16] d=i8:9928@4[0,0,4] e=-128 low=-128 high=127

; layer "pointwise3"
 62  load   region=constants offset=1984 limit=2048 place=4896@2 run_bytes=64 beats=8
 63  load   region=constants offset=2048 limit=2112 place=12240@5 run_bytes=32 beats=4
 64  load   region=constants offset=2112 limit=2176 place=12272@5 run_bytes=32 beats=4
 65  load   region=constants offset=2176 limit=2240 place=12304@5 run_bytes=8 beats=1
 66  repeat 2
 67    matrix counts=[42,1,2] x=20208+r1@9 x_strides=[8,0,4] w=4896@2 w_strides=[32] w_row_stride=8 out=0@0~1 out_strides=[2,0,0] depth=4 width=8 reduce_loops=1 flip=1
 68    vector counts=[42,2] lanes=4 out=i8:-1824+r1@0[8,4] a=acc:0@0~1[2,1] alu=add b=i32:12240@5[0,16] product=twice c=i32:12272@5[0,16] d=i8:12304@5[0,4] e=-128 low=-128 high=127
 69  next r1+=336
 70  matrix counts=[41,1,2] x=22704@9 x_strides=[8,0,4] w=4896@2 w_strides=[32] w_row_stride=8 out=0@0~1 out_strides=[2,0,0] depth=4 width=8 reduce_loops=1 flip=1
 71  vector counts=[41,2] lanes=4 out=i8:672@0[8,4] a=acc:0@0~1[2,1] alu=add b=i32:12240@5[0,16] product=twice c=i32:12272@5[0,16] d=i8:12304@5[0,4] e=-128 low=-128 high=127

; layer "depthwise4"
 72  load   region=constants offset=2240 limit=2368 place=14688@6 run_bytes=72 beats=9
 73  load   region=constants offset=2368 limit=2432 place=14760@6 run_bytes=32 beats=4
 74  load   region=constants offset=2432 limit=2496 place=14792@6 run_bytes=32 beats=4
 75  load   region=constants offset=2496 limit=2560 place=14824@6 run_bytes=8 beats=1
 76  vector counts=[3,3,2] lanes=4 out=acc:130@0-1[2,6,1] a=i8:14688@6[8,24,4]
 77  vector counts=[3,3,2,5,13] lanes=4 out=acc:0@0-1[0,0,1,2,10] a=i8:-48@0[8,40,4,8,40] alu=add b=128 c=acc:130@0-1[2,6,1,0,0] reduce_loops=2 guard=(-1[0,1,0,0,1]<25) guard=(-1[1,0,0,1,0]<5) pad=-128
 78  vector counts=[5,13,2] lanes=4 out=i8:22032@9[8,40,4] a=acc:0@0-1[2,10,1] alu=add b=i32:14760@6[0,0,16] product=twice c=i32:14792@6[0,0,16] d=i8:14824@6[0,0,4] e=-128 low=-128 high=127
 79  vector counts=[3,3,2] lanes=4 out=acc:130@0-1[2,6,1] a=i8:14688@6[8,24,4]
 80  vector counts=[3,3,2,5,12] lanes=4 out=acc:0@0-1[0,0,1,2,10] a=i8:472@0[8,40,4,8,40] alu=add b=128 c=acc:130@0-1[2,6,1,0,0] reduce_loops=2 guard=(12[0,1,0,0,1]<25) guard=(-1[1,0,0,1,0]<5) pad=-128
 81  vector counts=[5,12,2] lanes=4 out=i8:22552@9[8,40,4] a=acc:0@0-1[2,10,1] alu=add b=i32:14760@6[0,0,16] product=twice c=i32:14792@6[0,0,16] d=i8:14824@6[0,0,4] e=-128 low=-128 high=127

; layer "pointwise4"
 82  load   region=constants offset=2560 limit=2624 place=17136@7 run_bytes=64 beats=8
 83  load   region=constants offset=2624 limit=2688 place=19584@8 run_bytes=32 beats=4
 84  load   region=constants offset=2688 limit=2752 place=19616@8 run_bytes=32 beats=4
 85  load   region=constants offset=2752 limit=2816 place=19648@8 run_bytes=8 beats=1
 86  repeat 2
 87    matrix counts=[42,1,2] x=19536+r1@9 x_strides=[8,0,4] w=17136@7 w_strides=[32] w_row_stride=8 out=0@0~1 out_strides=[2,0,0] depth=4 width=8 reduce_loops=1 flip=1
 88    vector counts=[42,2] lanes=4 out=i8:-2496+r1@0[8,4] a=acc:0@0~1[2,1] alu=add b=i32:19584@8[0,16] product=twice c=i32:19616@8[0,16] d=i8:19648@8[0,4] e=-128 low=-128 high=127
 89  next r1+=336
 90  matrix counts=[41,1,2] x=22704@9 x_strides=[8,0,4] w=17136@7 w_strides=[32] w_row_stride=8 out=0@0~1 out_strides=[2,0,0] depth=4 width=8 reduce_loops=1 flip=1
 91  vector counts=[41,2] lanes=4 out=i8:672@0[8,4] a=acc:0@0~1[2,1] alu=add b=i32:19584@8[0,16] product=twice c=i32:19616@8[0,16] d=i8:19648@8[0,4] e=-128 low=-128 high=127

; layer "average_pool"
 92  vector counts=[125,2] lanes=4 out=acc:0@0[0,1] a=i8:0@0[8,4] reduce_loops=1
 93  vector counts=[2] lanes=4 out=i8:22032@9[4] a=acc:0@0[1] product=once c=549755814 d=36 low=-128 high=127

; layer "classifier"
 94  load   region=constants offset=2816 limit=2944 place=2448@1 run_bytes=96 beats=12
 95  matrix counts=[1,1,2,2] x=22032@9 x_strides=[0,0,4,0] w=2448@1 w_strides=[48,8] w_row_stride=12 out=0@0~1 out_strides=[0,0,0,2] depth=4 width=8/4@3 reduce_loops=1 flip=1
 96  load   region=constants offset=2944 limit=3008 place=7344@3 run_bytes=48 beats=6
 97  load   region=constants offset=3008 limit=3072 place=7392@3 run_bytes=48 beats=6
 98  load   region=constants offset=3072 limit=3136 place=7440@3 run_bytes=12 beats=2
 99  vector counts=[3] lanes=4 out=i8:0@0[4] a=acc:0@0~1[1] alu=add b=i32:7344@3[16] product=twice c=i32:7392@3[16] d=i8:7440@3[4] e=-9 low=-128 high=127

; layer "softmax"
100  vector counts=[3] lanes=4 out=i8:22032@9[0] a=i8:0@0[4] reduce=max reduce_loops=1 across_lanes
101  load   region=constants offset=3136 limit=4160 place=9792@4 run_bytes=1024 beats=128
102  table  source=9792@4 storage=i32
103  vector counts=[3] lanes=4 out=acc:1@0[1] a=i8:0@0[4] alu=sub b=i8:22032@9[0]:broadcast low=-255 high=0 lookup
104  vector counts=[3] lanes=4 out=i32:2448@1[0] a=acc:1@0[1] product=once d=12 reduce_loops=1 across_lanes
105  vector lanes=1 out=acc:0@0 a=i32:2448@1:broadcast alu=clz e=-1
106  vector lanes=1 out=acc:0@0 a=i32:2448@1:broadcast alu=shl b=acc:0@0
107  vector lanes=1 out=acc:1@0 a=acc:0@0 product=twice c=-1010580540 d=31 e=1515870810
108  vector lanes=1 out=acc:2@0 a=acc:0@0 product=twice c=acc:1@0 d=31
109  vector lanes=1 out=acc:2@0 a=536870912 alu=sub b=acc:2@0 product=twice c=acc:1@0 d=31
110  vector lanes=1 out=acc:2@0 a=acc:2@0 c=4 e=acc:1@0
111  vector lanes=1 out=acc:1@0 a=acc:0@0 product=twice c=acc:2@0 d=31
112  vector lanes=1 out=acc:1@0 a=536870912 alu=sub b=acc:1@0 product=twice c=acc:2@0 d=31
113  vector lanes=1 out=acc:1@0 a=acc:1@0 c=4 e=acc:2@0
114  vector lanes=1 out=acc:2@0 a=acc:0@0 product=twice c=acc:1@0 d=31
115  vector lanes=1 out=acc:0@0 a=536870912 alu=sub b=acc:2@0 product=twice c=acc:1@0 d=31
116  vector lanes=1 out=acc:2@0 a=acc:0@0 c=4
117  vector lanes=1 out=i32:19584@8 a=acc:2@0 alu=add b=acc:1@0 product=once c=2
118  vector lanes=1 out=acc:0@0 a=i32:2448@1:broadcast alu=clz
119  vector lanes=1 out=i32:4896@2 a=66 alu=sub b=acc:0@0 high=63
120  vector counts=[3] lanes=4 out=acc:0@0[1] a=i8:0@0[4] alu=sub b=i8:22032@9[0]:broadcast low=-255 high=0 lookup
121  vector counts=[3] lanes=4 out=i8:14688@6[4] a=acc:0@0[1] product=twice c=i32:19584@8[0]:broadcast d=i32:4896@2[0]:broadcast e=-128 low=-128 high=127
122  store  region=outputs offset=0 limit=64 place=14688@6 run_bytes=12 beats=2
123  halt
